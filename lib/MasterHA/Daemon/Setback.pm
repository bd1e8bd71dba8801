package MasterHA::Daemon::Setback;
use MasterHA::Class;

use MasterHA::Error               qw(attempt);
use MasterHA::Node::Clock         qw(seconds_left);
use MasterHA::State::MasterRecord qw(load_record);
use Types::Standard               qw(Bool InstanceOf Maybe Num Str);

# A failure of the daemon's, and when it may try again.

use constant ANSWER_SECONDS => 2;

# A hook has said no, someone else has been at work, or our own code is at fault: no time cures these.
my %NEEDS_OPERATOR = map { $_ => 1 } qw(hook stale rival bug);

has cluster           => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1 );
has markers           => ( is => 'ro', isa => 'MasterHA::State::Markers', required => 1 );
has [qw(status text)] => ( is => 'ro', isa => Str, required => 1 );
has until             => ( is => 'ro', isa => Num, required => 1 );

# Of a failover: its dead master, the kind of its error, and whether it had begun, rather than been refused.
has master    => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Config::Server'] ] );
has kind      => ( is => 'ro', isa => Str,  default => 'error' );
has had_begun => ( is => 'ro', isa => Bool, default => 0 );

has _first_seen_alive => ( is => 'rw', isa => Maybe [Str] );

# Why not yet, or undef. Takes has_journal and has_new_config.
sub objection ( $self, $topology, %now ) {
    my $waits = seconds_left( $self->until ) && !$now{has_new_config};
    return $waits ? $self->text : undef if !$self->master;

    my $master = $topology->master;
    return undef if !$now{has_journal} && $master && ( $master->is_alive || $master->id ne $self->master->id );
    my @reasons = $self->_marker_objections;
    return "The failover did not succeed. @reasons" if @reasons;
    return $self->text if !$self->_may_have_passed( $topology, $now{has_new_config} ) || $waits;
    return undef       if !$self->had_begun || $now{has_journal} || !$self->_is_master_starting;
    return $self->master->label . ' is being started again, so the failover is not tried again yet.';
}

# Our own error marker must not refuse the next try, nor the next failover of a master that has come back.
sub end ($self) {
    attempt { $self->markers->clear('error') } if $self->_owns_marker;
    return;
}

sub _owns_marker ($self) {
    return $self->had_begun && !$NEEDS_OPERATOR{ $self->kind };
}

# The error marker counts even with --ignore_last_failover, or a hook that fails would run for ever.
sub _marker_objections ($self) {
    my @findings = $self->markers->findings;
    return map { $_->text } grep { $_->code ne 'error_marker' } @findings if $self->_owns_marker;
    my $marker = $self->markers->path('error');
    return @findings              ? map { $_->text }
        @findings : lstat $marker ? "Find out why, then run masterha_ctl ack or remove $marker." : ();
}

# Time does not bring lost commits back, and each try would fence the master that the operator was told to restart.
sub _may_have_passed ( $self, $topology, $has_new_config ) {
    return !!1 if $self->kind ne 'known_loss' || !$self->had_begun || $has_new_config;
    my $alive = join ' ', map { $_->id } $topology->alive;
    $self->_first_seen_alive($alive) if !defined $self->_first_seen_alive;
    return $alive ne $self->_first_seen_alive;
}

# A crash recovery answers nobody, and would never end if every try killed it.
sub _is_master_starting ($self) {
    my ( $cluster, $answer ) = ( $self->cluster );
    attempt {
        my $identity = load_record( $cluster->state, $self->master->id )->{identity} or return;
        $answer = $cluster->host( $self->master )
            ->call( inspect => { identity => $identity, with_restarts => 1 }, timeout => ANSWER_SECONDS );
    };
    return $answer && $answer->{restarts};
}

1;
