package MasterHA::State::BinlogAlarm;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt);
use MasterHA::Node::PrivateDir  qw(write_atomically);
use Types::Standard             qw(Bool);

# APP.binlog.alarm stands for a break in the master's binlog. Only the operator can know that the replicas have been
# rebuilt since, and says so by removing it.

has state => ( is => 'ro', isa => 'MasterHA::State', required => 1 );

# On a full disk it may never have been there.
has _was_there => ( is => 'rw', isa => Bool, default => 0 );

sub path ($self) {
    return sprintf '%s/%s.binlog.alarm', $self->state->workdir, $self->state->app;
}

sub raise ( $self, $text ) {
    attempt { write_atomically( $self->path, "$text\n", oct 644 ) };
    return $self->is_raised;
}

sub finding_for ( $self, $master, $cause ) {
    return finding(
        error => 'binlog_broken',
        $master,
        "$cause, so the replicas may lack commits for good",
        'Rebuild them or set them up again, then run masterha_ctl ack or remove ' . $self->path,
        effect   => 'degrades',
        is_alarm => 1
    );
}

sub is_raised ($self) {
    return lstat( $self->path ) ? $self->_was_there(1) : !!0;
}

sub was_removed ($self) {
    return !$self->is_raised && $self->_was_there;
}

sub remove ($self) {
    unlink $self->path;
    return $self->_was_there(0);
}

1;
