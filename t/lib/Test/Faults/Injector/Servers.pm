package Test::Faults::Injector::Servers;
use v5.26;
use Moo::Role;
use experimental 'signatures';

# The faults that strike a server or its host.

use List::Util          qw(max);
use Test::Cluster::Util qw(spew);
use Test::Faults::Clock;
use Test::Faults::Inspection qw(source_of try_on);

use constant { UNSYNCED_BYTES => 20_000, LOG_HEAD_BYTES => 1000 };

sub _down ( $self, $machine ) { return $self->diary->trouble( down => $machine->name ) }

sub crash ( $self, $step, $machine ) { return $self->_down($machine), $machine->crash }

sub restart ( $self, $step, $machine ) {
    my $ending = $self->_down($machine);
    $machine->crash->();
    return $ending;
}

sub shutdown ( $self, $step, $machine ) {
    my $pid = $machine->server->pid or return;
    kill 'TERM', $pid;
    return $self->_down($machine);
}

# The end of a hang does not wake a mysqld that its lease has stopped meanwhile.
sub freeze ( $self, $step, $machine ) {
    my $server = $machine->server;
    my $pid    = !$server->is_frozen && $server->pid or return;
    my $ending = $self->_down($machine);
    kill 'STOP', $pid;
    return $ending, sub () { $machine->has_lease_run_out || $server->thaw };
}

sub power_loss ( $self, $step, $machine ) {
    my ( $diary, $server ) = ( $self->diary, $machine->server );
    my @endings = ( $self->_down($machine), $diary->trouble( unseen => $machine->name ) );
    unshift @endings, $machine->lose_power;
    my @unsynced = (
        $diary->had_trouble( unsynced => $machine->name ) ? 'bin'   : (),
        $server->options->{relay_log_recovery}            ? 'relay' : ()
    );
    for my $log ( map { ( $machine->logs($_) )[-1] // () } @unsynced ) {
        my $size = -s $log || 0;
        truncate $log, max( LOG_HEAD_BYTES, int $size - $step->{share} * UNSYNCED_BYTES ) if $size > LOG_HEAD_BYTES;
    }
    return @endings;
}

# Until the end of the round, so that a restart finds the same settings.
sub unsynced_commits ( $self, $step, $machine ) {
    my ( $server, @names ) = ( $machine->server, qw(sync_binlog innodb_flush_log_at_trx_commit) );
    my $set = sub ($value) {
        try_on(
            $server,
            sub ($) {
                $server->sql( 'SET GLOBAL ' . join ', GLOBAL ', map { "$_ = $value" } @names );
            }
        );
    };
    $set->(0) or return;
    my $file = spew( $server->local_path( $server->conf_dir . '/conf.d/unsynced.cnf' ),
        join q{}, "[mysqld]\n", map { "$_ = 0\n" } @names );
    $self->diary->trouble( $_ => $machine->name ) for qw(unsynced binlog);
    $self->operator->put_off( sub () { unlink $file; $set->(1) } );
    return sub () { };
}

# mysqld looks for room only once a minute, so whoever makes some also restarts it.
sub full_disk ( $self, $step, $machine ) {
    my ( $server, $name ) = ( $machine->server, $machine->name );
    my $logged  = length $server->error_log;
    my @endings = ( $self->_down($machine), $self->diary->trouble( binlog => $name ) );
    $self->cluster->fill_disk($name);
    return @endings, sub () {
        $self->cluster->free_disk($name);
        $machine->crash->() if substr( $server->error_log, $logged ) =~ /is full|No space left/i;
    };
}

sub clock_step ( $self, $step, $machine ) { return $self->_step_clock( $step, $machine->server ) }

sub _step_clock ( $self, $step, $server ) {
    Test::Faults::Clock::set( ( -3600, -120, -5, 5, 120, 3600 )[ $step->{share} * 6 ], $server );
    return sub () { Test::Faults::Clock::set( 0, $server ) };
}

sub backup_lock ( $self, $step, $machine ) {
    my $build = $machine->server->build;
    my @own =
          $build->is_mariadb ? ( 'BACKUP STAGE START', 'BACKUP STAGE BLOCK_COMMIT' )
        : $build->is_modern  ? 'LOCK INSTANCE FOR BACKUP'
        :                      ();
    return _lock( $machine->server, @own && $step->{share} < 0.5 ? @own : 'FLUSH TABLES WITH READ LOCK' );
}

sub table_lock ( $self, $step, $machine ) { return _lock( $machine->server, 'LOCK TABLES app.ledger READ' ) }

sub _lock ( $server, @statements ) {
    my $session = try_on(
        $server,
        sub ($) {
            my $dbh = $server->connect;
            $dbh->do($_) for 'SET lock_wait_timeout = 1', @statements;
            return $dbh;
        }
    ) or return;
    return sub () { undef $session };
}

sub lag ( $self, $step, $machine ) {
    my ( $cluster, $server ) = ( $self->cluster, $machine->server );
    my $source = source_of( $self->stage, $server ) or return;
    return if !$source->is_running;
    try_on( $server, sub ($) { $server->is_replicating && $cluster->hold( $server->name ) } ) or return;
    return $self->diary->trouble( apart => $source->name ), sub () { $cluster->release( $server->name ) };
}

sub lag_of_all ( $self, $step, $ ) {
    return map { $self->lag( $step, $_ ) } $self->_replicas;
}

sub _replicas ($self) { return $self->machines->@[ 1 .. $self->machines->$#* ] }

sub stopped_applier  ( $self, $step, $machine ) { return $self->_stop_thread( $machine, 'sql' ) }
sub stopped_receiver ( $self, $step, $machine ) { return $self->_stop_thread( $machine, 'io' ) }

sub stopped_receivers ( $self, $step, $ ) {
    return map { $self->_stop_thread( $_, 'io' ) } $self->_replicas;
}

sub _stop_thread ( $self, $machine, $thread ) {
    my ( $server, $stop ) = ( $machine->server, "stop_${thread}_thread" );
    my $source = source_of( $self->stage, $server ) or return;
    my $ending = $self->diary->trouble( apart => $source->name );
    try_on( $server, sub ($) { $server->$stop } );    # after a time-out it may still take effect
    return $ending, sub () { $self->operator->owes_start( $server, $thread ) };
}

sub purged_binlogs ( $self, $step, $machine ) {
    return $self->_harm_binlogs(
        $machine,
        sub ($server) {
            $server->sql('FLUSH NO_WRITE_TO_BINLOG BINARY LOGS');
            my $position = $server->binlog_position or return 0;
            return $server->sql( 'PURGE BINARY LOGS TO ?', $position->{file} );
        }
    );
}

sub reset_binlogs ( $self, $step, $machine ) {
    return $self->_harm_binlogs( $machine, sub ($server) { $server->reset_binlog }, 'reset' );
}

# It cannot create its next binlog. MySQL then ends itself; MariaDB goes on without one until it is restarted.
sub failed_binlog ( $self, $step, $machine ) {
    my $server  = $machine->server;
    my $datadir = $server->local_path( $server->datadir );
    my ( $pid, @endings ) =
        ( $server->pid // 0, $self->_down($machine), $self->diary->trouble( binlog => $server->name ) );
    chmod oct 500, $datadir;
    try_on( $server, sub ($) { $server->sql('FLUSH NO_WRITE_TO_BINLOG BINARY LOGS') } );
    chmod oct 700, $datadir;
    return @endings, sub () { ( $server->pid // -1 ) == $pid && $machine->crash->() };
}

sub _harm_binlogs ( $self, $machine, $harm, @kinds ) {
    try_on( $machine->server, $harm ) or return;
    return map { $self->diary->trouble( $_ => $machine->name ) } qw(binlog apart), @kinds;
}

1;
