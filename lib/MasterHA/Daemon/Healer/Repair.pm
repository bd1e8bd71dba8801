package MasterHA::Daemon::Healer::Repair;
use MasterHA::Class;

use MasterHA::Cluster::Locks;
use MasterHA::Cluster::Mysqld;
use MasterHA::Decision::Reopening qw(leftover_channel);
use MasterHA::Error               qw(ensure fail);
use MasterHA::Fence::Reopening;
use MasterHA::Fence::Stopped qw(end_old_lease);
use MasterHA::Node::Clock    qw(wait_until);
use MasterHA::Operation::Rejoin;
use MasterHA::Recovery::Binlogs;
use MasterHA::State::Journal;
use MasterHA::State::Wanted qw(note_reopened);
use Types::Standard         qw(Bool);

# The repairs that Decision::Drift names, for one server. Each takes the drift, and returns true if it has done its work,
# or false if the time has not come.

use constant { ANSWER_SECONDS => 5, START_SECONDS => 5, LOCK_SECONDS => 1 };

# What is said when it has worked, and when not; and the longest wait between two tries.
#<<<
my %ABOUT = (
    rejoin                => [ 'It has rejoined, as a replica of MASTER.', 'It was not rejoined.', 600 ],
    move_up               => [ 'It was moved up to MASTER.', 'It was not moved up to the master.', 600 ],
    start_mysqld          => [ 'Its mysqld was started.', 'Its mysqld was not started.', 600 ],
    thaw                  => [ 'Its old lease had stopped it after the switchover, and it goes on now.', 'It may still be stopped by its old lease.', 30 ],
    make_read_only        => [ 'It was writable, and is read-only now.', 'It is still writable.', 30 ],
    reopen                => [ 'It has restarted, and is the master again as before.', 'It was not reopened after its restart.', 5 ],
    restore_semi_sync     => [ 'Semi-sync is on, as before the failover.', 'Semi-sync was not turned on.', 600 ],
    restore_replication   => [ 'It replicates, as before its restart.', 'Its replication did not start after its restart.', 600 ],
    restore_acknowledging => [ 'It is a semi-sync replica, as before its restart.', 'Semi-sync was not turned on.', 600 ],
);
#>>>

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => [qw(log state)] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );

# Its mysqld has answered since it was retired.
has has_been_back => ( is => 'rw', isa => Bool, default => 0 );
has _has_excused  => ( is => 'rw', isa => Bool, default => 0 );

sub text_of      ( $self, $kind, $drift ) { return $ABOUT{$kind}[0] =~ s/MASTER/$drift->master->label/er }
sub failure_of   ( $self, $kind )         { return $ABOUT{$kind}[1] }
sub longest_wait ( $self, $kind )         { return $ABOUT{$kind}[2] }

sub rejoin ( $self, $ ) {
    return !!0 if $self->state->is_locked;
    $self->log->info( 'Trying to rejoin ' . $self->label . q{.} );
    MasterHA::Operation::Rejoin->new( cluster => $self->cluster, config => $self->config )->run;
    delete $self->cluster->retired->{ $self->id };
    return !!1;
}

sub move_up ( $self, $drift ) {
    return $self->rejoin($drift);
}

sub thaw ( $self, $ ) {
    my $move = MasterHA::Fence::Reopening->last_promotion( $self->state );
    return end_old_lease( $self->cluster, $self->config, time - $move->{ended_at} - 1 );
}

sub make_read_only ( $self, $ ) {
    return $self->_change( sub ($server) { $server->make_read_only_within(LOCK_SECONDS) } );
}

sub restore_semi_sync ( $self, $drift ) {
    return $self->_change(
        sub ($server) {
            $server->semi_sync->turn_on( $drift->master, $drift->wanted->{master}{semi_sync_due} );
        }
    );
}

sub restore_replication ( $self, $drift ) {
    my $name = $self->_channel_name($drift);
    return $self->_change(
        sub ($server) {
            $server->replication($name)->start_applier;
            $server->replication($name)->start_receiver if !$server->replication($name)->channel->receiver_runs;
        }
    );
}

sub _channel_name ( $self, $drift ) {
    return $drift->survey->channel_within( $drift->survey->snapshot( $self->id ) )->name;
}

# The setting counts from the IO thread's next start.
sub restore_acknowledging ( $self, $drift ) {
    my $name = $self->_channel_name($drift);
    return $self->_change(
        sub ($server) {
            $server->set_globals( rpl_semi_sync_slave_enabled => 'ON' );
            $server->replication($name)->restart_receiver;
        }
    );
}

# For a master that was not armed when it restarted. Nobody may have watched it, so the proof is the strictest.
sub reopen ( $self, $drift ) {
    my ( $cluster, $wanted ) = ( $self->cluster, $drift->wanted->{master} );
    if ( my $left = leftover_channel( $drift->survey, $wanted, MasterHA::State::Journal->last_move( $self->state ) ) ) {
        $self->_change( sub ($server) { $server->replication( $left->name )->stop_and_remove } );
        $self->log->info( $self->label . ': removed the channel that its switchover had left.' );
    }
    my $reopening = MasterHA::Fence::Reopening->new(
        facts              => { %{ $wanted->{facts} }, last_move => $wanted->{move} },
        has_watched        => 0,
        should_be_writable => 1,
        map { $_ => $self->$_ } qw(cluster config)
    );
    $cluster->promoted( $self->id );    # it may have no replica left
    ensure { $reopening->run( $cluster->survey ) } sub () { $cluster->promoted(undef) };
    note_reopened( $self->state, $drift->master );
    return !!1;
}

# Not one that somebody has shut down, nor one that is recovering, nor one that could start writable.
sub start_mysqld ( $self, $ ) {
    my $move   = $self->state->load( history => $self->cluster->retired->{ $self->id }{move} . '.json' );
    my $record = $move && $move->{record} || {};
    fail('its process was not recorded while it was healthy, so nothing shows that it is gone') if !$record->{identity};
    my $process = $self->_inspect($record);
    return !!0 if $process->{is_there} || $self->_was_shut_down( $move, $process );

    my $why = $self->_call( inspect => { identity => $record->{identity}, with_next_start => 1 } )->{why_writable};
    fail("it could start writable: $why. Make its options say read_only=1, and start it") if $why;

    MasterHA::Cluster::Mysqld->new( map { $_ => $self->$_ } qw(cluster config) )->start;
    return wait_until( START_SECONDS, sub () { $self->_inspect($record)->{is_there} } )
        || fail('mysqld_start_command has left no mysqld running. See its error log');
}

sub _inspect ( $self, $record ) {
    my $found = $self->_call( inspect => { identity => $record->{identity}, with_restarts => 1 } );
    return { %$found, is_there => $found->{process} ne 'gone' || $found->{restarts} };
}

# The fence may have cut a shutdown short, and a host that reboots shuts its mysqld down too. Without binlogs, someone may
# be restoring a backup there: that is an error.
sub _was_shut_down ( $self, $move, $process ) {
    my $record  = $move->{record};
    my $binlogs = MasterHA::Recovery::Binlogs->new(
        host   => $self->cluster->host( $self->config ),
        config => $self->config,
        dir    => $record->{binlog_dir},
        stem   => $record->{binlog_stem},
    );
    my $newest    = $binlogs->call( check_logs => { logs => $binlogs->logs, may_be_encrypted => 1 } );
    my $was_meant = $move->{commit}{fence}{was_shutting_down} || ( $newest->{closed} // $process->{binlog_closed} );
    return !!0 if !$was_meant || !$process->{same_boot} && !$self->has_been_back;
    $self->log->info( $self->label . ' was shut down, so mysqld_start_command is not run.' ) if !$self->_has_excused;
    return $self->_has_excused(1);
}

# Under its failover lock, which any operation would hold, from whichever work dir.
sub _change ( $self, $change ) {
    my ( $server, $locks ) = ( $self->cluster->server( $self->config ), MasterHA::Cluster::Locks->new );
    $locks->lock( 0, $server );
    return ensure { $locks->verify($server); $change->($server); !!1 } sub () { $locks->unlock };
}

sub _call ( $self, $request, $arguments ) {
    return $self->cluster->host( $self->config )->call( $request, $arguments, timeout => ANSWER_SECONDS );
}

1;
