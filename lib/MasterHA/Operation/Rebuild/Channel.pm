package MasterHA::Operation::Rebuild::Channel;
use MasterHA::Class;

use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(fail);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Process::Progress;
use MasterHA::Server::Clone;
use MasterHA::Server::FencedStart;
use MasterHA::Server::Restored;

# Turns a server that runs on a copy into a stopped replica at the copy's position, and later sees it catch up.

has target => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rebuild::Target',
    required => 1,
    handles  => [qw(cluster label log record server)]
);

sub point ($self) {
    return if $self->record->stage ne 'swapping';
    $self->target->wait_for_lock;
    my $decision = $self->target->require_safe;
    my $snapshot = $decision->target;
    MasterHA::Server::FencedStart->new( server => $self->server )->allow_transactions(1);
    $self->_drop_roles( $snapshot, $decision->master );
    if ( !$self->_has_own_channel($snapshot) ) {
        $self->_forget_donors_sources if !$self->record->get('is_cleared');
        $self->_set_gtids( $snapshot, $decision->master );
        $self->_make_channel;
    }
    $self->target->call('remove_placeholder');
    return $self->record->note( stage => 'attaching' );
}

# Only that proves the copy. A delayed replica cannot be waited for.
sub catch_up ($self) {
    my $master      = $self->target->look->master;
    my $replication = $self->_replication;
    my ( $goal, $source ) = ( $master->binlog_position, $replication->channel->source_text );
    my $look = sub () {
        my $channel = $replication->channel;
        fail(     $self->label
                . ': its replication has stopped: '
                . ( $channel->applier_error // $channel->receiver_error // 'someone has changed it' ) )
            if !$channel->is_receiving || !$channel->applier_runs || $channel->source_text ne $source;
        my $at = $channel->executed;
        return { done => 1 } if $channel->delay || $at && !is_before( $at, $goal );
        return { done => 1 } if $channel->gtid_use     && $channel->executed_gtids->contains( $master->gtids );
        return { mark => $at ? position_text($at) : $channel->executed_gtids->text };
    };
    MasterHA::Process::Progress->new(
        log           => $self->log,
        guard         => $self->target->guard,
        what          => $self->label . ': catching up',
        stall_seconds => $self->target->config->apply_stall_timeout,
        why_still     => sub ($) { $replication->server->blockers->of_applier },
    )->wait($look);
    return $self->record->note( stage => 'finishing' );
}

# The copy of a master has its events enabled, and the restart has undone what was set at run time.
sub _drop_roles ( $self, $snapshot, $master ) {
    my $server = $self->server;
    my $events = $server->events;
    $events->stand_down( $events->enabled );
    $server->semi_sync->turn_off if $snapshot->is_on('rpl_semi_sync_master_enabled');
    return                       if !defined $snapshot->variable('rpl_semi_sync_slave_enabled');
    return
        if !$self->record->get('acknowledged')
        && !( $self->record->get('channel')->{is_new} && $master->is_on('rpl_semi_sync_master_enabled') );
    return $server->set_globals( rpl_semi_sync_slave_enabled => 'ON' );
}

# From an earlier run, or by hand: it may have applied something, so it must not be set back. MySQL's copy brings the
# donor's channel along, which the fence keeps stopped.
sub _has_own_channel ( $self, $snapshot ) {
    my $channel = $snapshot->channel_named( $self->record->get('channel')->{name} );
    return !!0 if !$channel || !length $channel->source_host;
    return
           $self->record->get('is_cleared')
        || $snapshot->flavor eq 'mariadb'
        || $self->record->get('fence') && $channel->receiver_runs;
}

sub _forget_donors_sources ($self) {
    my ( $record, $restored ) = ( $self->record, MasterHA::Server::Restored->new( server => $self->server ) );
    $restored->stop_channels;
    if ( $record->get('method') eq 'clone' && !$record->get('channel')->{gtid} && !$record->get('position') ) {
        my $clone = MasterHA::Server::Clone->new( server => $self->server );
        my $position =
            $self->_is_from_master ? $clone->donor_position : $clone->applied_position( $record->get('stem') );
        $record->note( position => $position // $self->_unfit('it does not show where it stands') );
    }
    $restored->remove_channels;
    return $record->note( is_cleared => 1 );
}

sub _set_gtids ( $self, $snapshot, $master ) {
    my ( $record, $flavor ) = ( $self->record, $snapshot->flavor );
    my $restored = MasterHA::Server::Restored->new( server => $self->server );
    my $gtids    = gtid_set( $flavor, $record->get('gtids') );
    return $snapshot->is_on('gtid_mode') ? $restored->set_gtids($gtids) : () if $flavor eq 'mysql';

    # A replica's table of GTIDs is exact, being part of each transaction. Its file and position are noted a moment later.
    my $applied = gtid_set( mariadb => $self->_is_from_master ? q{} : $snapshot->variable('gtid_slave_pos') );
    my $logged  = $self->_gtids_at_position($master);
    my $theirs =
        gtid_set( mariadb => join ',', grep { ( split /-/ )[1] == $master->server_id } split /,/, $applied->text );
    $self->_unfit( 'it holds ' . $theirs->text . ', which comes after its position' )
        if $logged && !$logged->contains($theirs);
    return $restored->set_gtids($logged) if $logged && $gtids->is_empty;
    return $restored->set_gtids( $logged
            && $self->_is_from_master ? $self->_of_master( $master, $gtids, $logged ) : $gtids->union($applied) );
}

# A copy notes gtid_current_pos. After RESET MASTER that can be what the master last applied as a replica, and whoever
# connects with it is sent nothing from before that moment. Only without log_slave_updates does it know more than the binlog.
sub _of_master ( $self, $master, $noted, $logged ) {
    return $logged if $master->logs_replicated_events;
    my $now = gtid_set( mariadb => $master->variable('gtid_binlog_pos') );
    return $noted if $now->text eq $logged->text || $noted->followed_by($now)->contains($noted);
    return $self->_unfit(
        'the gtid_slave_pos of ' . $master->label . q{ is from before its binlog was reset. Set it to '' there} );
}

# Where the GTIDs of the copy are missing, or its position is what counts.
sub _gtids_at_position ( $self, $master ) {
    my ( $record, $position ) = ( $self->record, $self->record->get('position') );
    return undef if !$position || $master->id ne $record->get('master')->{id};
    return undef if defined $record->get('gtids') && $record->get('channel')->{gtid} && !$self->_is_from_master;
    return MasterHA::Server::Restored->new( server => $self->cluster->server( $master->config ) )->gtids_at($position)
        // $self->_unfit( 'the binlog of ' . $master->label . ' has no position ' . position_text($position) );
}

# To the master that the copy was taken under. If that has been replaced since, the rejoin finds the way from there.
sub _make_channel ($self) {
    my $plan = $self->record->get('channel');
    return $self->_replication->change(
        %{ $plan->{options} }, %$plan{qw(user gtid)},
        password => $self->target->look->master->config->repl_password,
        $plan->{gtid} ? () : ( position => $self->record->get('position') ),
    );
}

sub _unfit ( $self, $why ) {
    fail( $self->label . ": the copy cannot be used, for $why", kind => 'unplaced' );
}

sub _is_from_master ($self) { return $self->record->get('donor')->{id} eq $self->record->get('master')->{id} }
sub _replication    ($self) { return $self->server->connect->replication( $self->record->get('channel')->{name} ) }

1;
