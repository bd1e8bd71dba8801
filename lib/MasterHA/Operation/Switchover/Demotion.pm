package MasterHA::Operation::Switchover::Demotion;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Decision::Switchover;
use MasterHA::Error                  qw(attempt error_text fail);
use MasterHA::Node::Gtid             qw(gtid_set);
use MasterHA::Node::Position         qw(position_text);
use MasterHA::Server::AtOnce         qw(map_at_once);
use MasterHA::Server::ChannelOptions qw(gtid_options options_for_sibling);
use Types::Standard                  qw(CodeRef);

# What happens to the old master, apart from the block. It applies nothing until the other replicas have left it:
# they would get the new master's transactions through it, and again from the start position.

has block => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock', required => 1 );

# These wait for the IO thread that test_login has started, and for the threads that `run` has.
has [qw(_await_login _await_start)] => ( is => 'rw', isa => CodeRef );

sub follows ($self) {
    return $self->_origin->{follows};
}

# Only the server's own IO thread can prove its login, with its address, firewall and TLS files. It applies nothing.
# A channel that exists is left alone: it could not be put back as it was.
sub test_login ($self) {
    return if !$self->follows || $self->old_master->settings;
    my $replication = $self->_replication;
    $replication->change( $self->_early_changes( $self->new_master->server->binlog_position ) );
    _or_no_replica( sub () { $self->_await_login( $self->attach->launch( $replication, 0 ) ) } );
    my ($differs) =
        MasterHA::Decision::Switchover->filter_findings( $self->old_master,
        map_at_once { $_->replication->channel->filters } $self->old_master,
        $self->new_master );
    return $differs ? fail( $differs->text =~ s/[.]\z//r ) : ();
}

sub confirm_login ($self) {
    _or_no_replica( $self->_await_login // return );
    return $self->_replication->stop_and_remove;
}

sub _or_no_replica ($step) {
    my $error = attempt { $step->() } or return;
    fail( 'The old master could not become a replica. ' . error_text($error) );
}

sub is_replicating ($self) {
    return $self->_origin->{receiver_ran} || $self->_origin->{applier_ran};
}

sub stop_replicating ($self) {
    return $self->is_replicating ? $self->_replication->stop : ();
}

# MariaDB starts by position: its GTID position can be set only once it has stopped writing.
sub changes ( $self, $position, $may_use_gtid = 1 ) {
    my ( $old, $new ) = ( $self->old_master, $self->new_master );
    my $is_by_gtid = $may_use_gtid && $self->_gtid && $old->snapshot->flavor eq 'mysql';
    my %waiting    = $is_by_gtid ? () : gtid_options( $old->settings // {} );
    return (
        $old->settings ? map( { $_ => q{} } keys %waiting ) : $self->_options_of_new_master($is_by_gtid),
        $self->attach->login,
        %{ $self->members->address_for($old) },
        $is_by_gtid ? ( gtid => 1 ) : ( position => $position, gtid => 0 ),
    );
}

# Before the block, the new master can be a commit ahead of the GTIDs that the old one sends. Unless its binlog has that
# commit, it refuses the connection.
sub _early_changes ( $self, $position ) {
    return $self->changes( $position, $self->new_master->snapshot->logs_replicated_events );
}

sub can_acknowledge ($self) {
    return
           $self->follows
        && $self->journal->get('semi_sync')
        && defined $self->old_master->globals->{rpl_semi_sync_slave_enabled};
}

# Before the block: that keeps it short, and MariaDB's IO thread cannot start under the read lock.
sub start_acknowledging ($self) {
    return if !$self->can_acknowledge;
    $self->old_master->server->set_globals( rpl_semi_sync_slave_enabled => 'ON' );
    if ( !$self->_origin->{is_co_master} ) {
        my $from = $self->new_master->server->binlog_position;
        $self->journal->note( old_receives_from => $from );
        $self->_replication->change( $self->_early_changes($from) );
    }
    return $self->attach->start_receiver( $self->_replication );
}

sub run ($self) {
    my $old = $self->old_master;
    $self->members->hold($old);
    $old->server->make_read_only if $old->is_writable;    # it may have restarted since the block
    my $has_strayed = !$self->journal->get('old_is_released') && $self->_has_strayed;
    $self->block->end_clients;
    $self->journal->note( old_is_released => 1 ) if !$has_strayed;
    $self->block->release;
    $old->binlog->sync_tables if ( $old->snapshot->variable('innodb_flush_log_at_trx_commit') // 1 ) != 1;

    # With the source side on, its applier would wait for acknowledgements that nobody sends.
    $old->server->semi_sync->turn_off            if $old->was_on('rpl_semi_sync_master_enabled');
    return $self->_fail_as_strayed               if $has_strayed;
    return $self->_await_start( $self->_follow ) if $self->follows;
    $self->_restart;
    return $self->_await_start( sub () { } );
}

sub confirm ($self) {
    ( $self->_await_start // return )->();
    $self->log->info( $self->old_master->label . ': replicating from ' . $self->new_master->label . '.' )
        if $self->follows;

    # Nothing stops the accounts that are exempt from read_only any longer.
    return $self->block->needs_read_lock && $self->_has_strayed(0) ? $self->_fail_as_strayed : ();
}

# For the undo.
sub put_back ($self) {
    my ( $old, $replication ) = ( $self->old_master, $self->_replication );
    my $settings = $old->settings;
    return $self->follows && $replication->find ? $replication->stop_and_remove : () if !$settings;
    if ( $self->journal->get('old_receives_from') ) {
        my $position = $self->_origin->{executed};
        $replication->stop;
        $replication->change( %$settings{qw(host port gtid)},
            $settings->{gtid} ? gtid_options($settings) : ( position => $position ) );
    }
    return $self->_restart;
}

sub _follow ($self) {
    my ( $old, $replication ) = ( $self->old_master, $self->_replication );
    if ( !$self->_origin->{is_co_master} && !$self->journal->get('old_is_pointed') ) {
        $self->_point if !$self->_may_keep_relay_log;
        $self->journal->note( old_is_pointed => 1 );
    }
    if ( $self->_gtid && !$self->_origin->{is_co_master} && !$replication->channel->gtid_use ) {
        $replication->stop                                     if $replication->channel->receiver_runs;
        $replication->set_gtid_slave_pos( $self->_held_gtids ) if $old->snapshot->flavor eq 'mariadb';
        $replication->change( gtid_options( $old->settings // { $self->_options_of_new_master(1) } ),
            gtid => $self->_gtid );
    }
    $replication->start_applier if $replication->channel->is_receiving;
    return $self->attach->launch( $replication, 1 );
}

sub _point ($self) {
    my $replication = $self->_replication;
    $replication->stop if $self->journal->get('old_receives_from');
    return $replication->change( $self->changes( $self->members->commit->{start_position} ) );
}

# It holds what was acknowledged. It also began before the start position, which is harmless where the events in
# between are the old master's own, since it skips those. A session can write under another server_id.
sub _may_keep_relay_log ($self) {
    my $from = $self->journal->get('old_receives_from') or return !!0;
    return !!1 if $self->_gtid;
    my @range = ( $from, $self->members->commit->{start_position} );
    return !( $self->new_master->binlog->has_writes_of_others( $self->old_master->server->server_id, @range ) // 1 );
}

# Its own gtid_slave_pos dates from when it last replicated. At the commit point both masters held the same.
sub _held_gtids ($self) {
    my $commit = $self->members->commit;
    my ( $theirs, $own ) = map { gtid_set( mariadb => $commit->{$_} ) } qw(start_gtids tail_gtids);
    my %is_known = map { $_ => 1 } $theirs->origins;
    return $theirs->union( $own->only( grep { !$is_known{$_} } $own->origins ) );
}

sub _has_strayed ( $self, $if_unknown = 1 ) {
    return $self->old_master->binlog->has_own_writes_since( $self->members->commit->{tail_end} ) // $if_unknown;
}

sub _fail_as_strayed ($self) {
    fail(
        sprintf '%s has taken writes after the switch (past %s), and %s lacks them. '
            . 'Find the client that writes there; masterha_rejoin lists what it wrote',
        $self->old_master->label, position_text( $self->members->commit->{tail_end} ), $self->new_master->label
    );
}

sub _options_of_new_master ( $self, $is_by_gtid ) {
    return options_for_sibling(
        $self->new_master->settings, $self->old_master->server->dialect,
        by_gtid      => $is_by_gtid,
        with_filters => $self->cluster->config->first->check_repl_filter
    );
}

sub _restart ($self) {
    $self->_replication->start_receiver if $self->_origin->{receiver_ran};
    $self->_replication->start_applier  if $self->_origin->{applier_ran};
    return;
}

sub _gtid ($self) {
    return $self->new_master->settings->{gtid} || $self->journal->get('uses_gtid');
}

sub _origin      ($self) { return $self->old_master->origin }
sub _replication ($self) { return $self->old_master->replication }

1;
