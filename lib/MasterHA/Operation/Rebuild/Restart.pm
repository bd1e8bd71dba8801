package MasterHA::Operation::Rebuild::Restart;
use MasterHA::Class;

use MasterHA::Cluster::Mysqld;
use MasterHA::Decision::CopyFit qw(engines_kept_by some_of);
use MasterHA::Error             qw(attempt error_kind fail);
use MasterHA::Fence::File;
use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::Server::Layout;
use MasterHA::State::Journal;

# Stops mysqld, exchanges its files for the copy, and starts it read-only. Its host knows best how far that has come.

use constant {
    FRESH_SECONDS   => 3600,    # after which a copy that has not been used is taken anew
    APPEAR_SECONDS  => 10,      # for the process, after the start command
    REPORT_SECONDS  => 10,
    IDLE_SECONDS    => 1,
    PROCESS_SECONDS => 0.5,
};

has target => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rebuild::Target',
    required => 1,
    handles  => [qw(cluster config label log record server guard)]
);

# Where a rerun goes on.
sub first_step ($self) {
    my ( $record, $stage ) = ( $self->record, $self->record->stage );
    return 'plan'       if $stage eq q{} || $stage eq 'copying';
    return 'remove_old' if $stage eq 'finishing';
    my $status = $self->_status;
    return 'plan'  if $status->{progress} eq 'none';
    return 'start' if $status->{progress} eq 'done';
    return 'swap'  if $status->{progress} eq 'partial' || !$self->_answers_or_ends( $self->config->hook_timeout );
    return $status->{is_same} && time - $record->get('copied_at') < FRESH_SECONDS ? 'stop' : 'plan';
}

# Hours may have passed since the plan.
sub stop ($self) {
    my ( $target, $record ) = ( $self->target, $self->record );
    my $decision = $target->require_safe;
    $self->_require_same_cluster($decision);
    $self->_require_whole_copy;
    $target->stop_receiving($decision);
    $target->save_extras;

    $record->note( stage => 'swapping' );
    $self->_fence( $decision->target );
    $self->_stop_appliers( $target->require_safe->target );
    $self->log->info( $self->label . ': stopping mysqld: ' . $self->_mysqld->shown_command('stop') );
    $self->server->disconnect;
    $self->_mysqld->stop;
    return if wait_until( $self->config->hook_timeout, sub () { $self->guard->check; !$self->_status->{is_running} } );
    fail( $self->label . ': its mysqld is still running after the command to stop it' );
}

sub swap ($self) {
    my $record = $self->record;
    $record->note( swaps => { %{ $record->get('swaps') // {} }, $record->get('id') => $record->get('layout') } );
    $self->cluster->state->remove( MasterHA::State::Journal->rejoin_file( $self->config->id ) );    # of the old data
    my @dirs = @{ $self->target->call('swap_datadir')->{old_dirs} };
    return $self->log->info(
        $self->label . ': the copy is in place, and the old data is in ' . join( ' and ', @dirs ) . '.' );
}

sub start ($self) {
    if ( !$self->_status->{is_running} ) {
        $self->log->info( $self->label . ': starting mysqld: ' . $self->_mysqld->shown_command('start') );
        $self->_mysqld->start;
        wait_until( APPEAR_SECONDS, sub () { $self->guard->check; $self->_status->{is_running} } );
    }
    return if $self->_answers_or_ends( 9**9 );
    fail( $self->label . ': its mysqld does not start on the copy. See its error log' );
}

# True once it answers, and false once it has no process. A crash recovery or a shutdown takes as long as it takes.
sub _answers_or_ends ( $self, $seconds ) {
    my ( $next_look, $next_report, $error ) = ( now(), now() + REPORT_SECONDS );
    my $outcome = wait_until(
        $seconds,
        sub () {
            $self->guard->check;
            $error = attempt { $self->server->connect } or return 'answers';
            die $error     if error_kind($error) eq 'sql';
            return q{}     if now() < $next_look;
            return 'ended' if !$self->_status->{is_running};
            $next_look = now() + PROCESS_SECONDS;
            return q{} if now() < $next_report;
            $next_report = now() + REPORT_SECONDS;
            $self->log->info( $self->label . ': waiting for its mysqld.' );
            return q{};
        }
    );
    return ( $outcome // die $error ) eq 'answers';
}

sub _require_same_cluster ( $self, $decision ) {
    my $record = $self->record;
    my $what =
           $decision->master->id ne $record->get('master')->{id}
        || $self->target->last_move_id ne $record->get('move') ? 'The master has changed'
        : !$self->_status->{is_same}                           ? $self->label . ' has been restarted'
        :                                                        return;
    $record->note( stage => 'copying' );
    fail( "$what since the copy began", kind => 'stale' );
}

# Such a table may have been made while we copied.
sub _require_whole_copy ($self) {
    my @engines = engines_kept_by( $self->record->get('method') ) or return;
    my $donor   = $self->cluster->server( $self->target->recorded('donor') )->connect;
    my @lost =
        MasterHA::Server::Layout->new( server => $donor, snapshot => $donor->snapshot )->tables_outside(@engines);
    return @lost
        && fail( 'The copy lacks the rows of ' . some_of(@lost) . '. Convert them to InnoDB, or set rebuild_script' );
}

# A shutdown would wait a minute for the rest of a transaction that the stopped receiver has left unfinished.
sub _stop_appliers ( $self, $snapshot ) {
    return if !$snapshot->has_parallel_applier;
    for my $replication (
        map  { $self->server->replication( $_->name ) }
        grep { $_->applier_runs } @{ $snapshot->channels }
        )
    {
        $replication->stop_torn_applier
            if wait_until( IDLE_SECONDS,
            sub () { $replication->channel->has_read_relay_log && $replication->workers_are_idle } );
    }
    return;
}

# The rejoin takes the file away again, or eases it.
sub _fence ( $self, $snapshot ) {
    my $file      = MasterHA::Fence::File->new( snapshot => $snapshot, map { $_ => $self->$_ } qw(cluster config) );
    my %arguments = ( $file->arguments, identity => $self->record->get('identity') );
    my $host      = $self->target->host;
    return $self->record->note( fence => $host->call( put_fence => { %arguments, role => 'fenced' } )->{file} )
        if $self->config->fence;
    return if $host->call( check_fence => \%arguments )->{starts_read_only};
    fail( $self->label . ' would start writable. Add read_only=1 to its option file' );
}

sub _status ($self) {
    return $self->target->call('swap_status');
}

sub _mysqld ($self) {
    return MasterHA::Cluster::Mysqld->new(
        unit => $self->record->get('unit'),
        map { $_ => $self->$_ } qw(cluster config)
    );
}

1;
