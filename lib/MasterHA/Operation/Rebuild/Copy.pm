package MasterHA::Operation::Rebuild::Copy;
use MasterHA::Class;

use MasterHA::Error       qw(attempt fail);
use MasterHA::Node::Clock qw(now);
use MasterHA::Process::Job;
use MasterHA::Report::Transfer qw(transfer_text);
use Time::HiRes                ();

# Puts a copy of the donor beside the target's data. A subclass has the method, as fetch($dir).
# A copy may hold up the donor's applier, so it ends at the first sign of a failover or switchover.

use constant { POLL_SECONDS => 0.01, REPORT_SECONDS => 2, LATER_REPORT_SECONDS => 10, SILENCE_SECONDS => 600 };

my %CLASS_OF = (
    clone            => 'MasterHA::Operation::Rebuild::Copy::Clone',
    'mariadb-backup' => 'MasterHA::Operation::Rebuild::Copy::Backup',
    rebuild_script   => 'MasterHA::Operation::Rebuild::Copy::Script',
);

has target => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rebuild::Target',
    required => 1,
    handles  => [qw(cluster config label log record)]
);
has donor =>
    ( is => 'lazy', isa => 'MasterHA::Config::Server', builder => sub ($self) { $self->target->recorded('donor') } );
has _master => (
    is      => 'lazy',
    isa     => 'MasterHA::Server',
    builder => sub ($self) { $self->cluster->server( $self->target->recorded('master') )->connect }
);
has [qw(_started _next_report _measuring)] => ( is => 'rw' );

sub for_target ( $class, $target ) {
    my $subclass = $CLASS_OF{ $target->record->get('method') };
    require( $subclass =~ s{::}{/}gr . '.pm' );
    return $subclass->new( target => $target );
}

sub is_from_master ($self) { return $self->donor->id eq $self->record->get('master')->{id} }
sub end_orphan     ($self) { return }

# What is left to do once all bytes are there.
sub complete ($self) { return }

sub run ($self) {
    $self->end_orphan;
    $self->_master->xa->store_gtids if $self->is_from_master && $self->_master->snapshot->forgets_xa;
    my $dir = $self->target->call('make_room')->{dir};
    $self->_next_report( $self->_started( now() ) + REPORT_SECONDS );
    $self->fetch($dir);
    my $seconds = now() - $self->_started;
    $self->complete;

    my $copy = $self->target->call( finish_copy => is_from_master => $self->is_from_master ? 1 : 0 );
    $self->log->info( sprintf 'Copied %s, in %.1f s.', transfer_text( $copy->{bytes}, undef, $seconds ), $seconds );
    $self->require_position($copy);
    return $self->record->note( %$copy{qw(bytes position gtids)}, copied_at => time );
}

sub require_position ( $self, $copy ) {
    return if $copy->{position} || $self->record->get('channel')->{gtid};
    fail( 'The copy does not say where in the binlog of ' . $self->record->get('master')->{label} . ' it stands' );
}

sub job ( $self, $work, @keeps ) {
    return MasterHA::Process::Job->new( work => $work, keeps => \@keeps )->start;
}

# A job that makes one request of a host.
sub request_job ( $self, $config, $request, $arguments, %stream ) {
    my $host = $self->cluster->host($config);
    my $work = sub ($check) {
        $host->fresh->call( $request, $arguments, %stream, on_progress => $check, timeout => SILENCE_SECONDS );
    };
    return $self->job( $work, values %stream );
}

# Until all have succeeded. The first that fails ends the others.
sub wait_for ( $self, @jobs ) {
    while (1) {
        my @running = grep { !$_->has_ended } @jobs;
        my $error   = join '; ', map { $_->error // () } @jobs;
        fail( 'The copy from ' . $self->donor->label . " has failed: $error", kind => 'copy' ) if length $error;
        last                                                                                   if !@running;
        $self->target->guard->check;
        $self->_give_way;
        $self->_report;
        Time::HiRes::sleep(POLL_SECONDS);
    }
    return;
}

# Undef until the host has answered: waiting for that would keep us from noticing a failover.
sub bytes_copied ($self) {
    my $request = $self->_measuring
        // $self->_measuring( $self->target->host->ask( measure_copy => { $self->target->files } ) );
    return undef if !$request->is_ready;
    $self->_measuring(undef);
    return $request->result->{bytes};
}

sub _give_way ($self) {
    my $master = $self->_master;
    my $why =
          $self->cluster->state->has_open_journal                          ? 'A failover or switchover has begun'
        : $master->connection->is_readable && attempt { $master->connect } ? $master->label . ' has stopped answering'
        :                                                                    return;
    fail( "$why, so the copy makes way", kind => 'busy' );
}

sub _report ($self) {
    return if now() < $self->_next_report;
    my $bytes = 0;
    attempt { $bytes = $self->bytes_copied };
    return if !defined $bytes;
    my $seconds = now() - $self->_started;
    $self->_next_report( now() + ( $seconds < 60 ? REPORT_SECONDS : LATER_REPORT_SECONDS ) );
    return $self->log->info( 'Copying: ' . transfer_text( $bytes, $self->record->get('bytes'), $seconds ) );
}

1;
