package MasterHA::Operation::Switchover::Member;
use MasterHA::Class;

use MasterHA::Cluster::Applier;
use MasterHA::Cluster::Origin    qw(origin_of);
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(fail);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Server;
use MasterHA::Server::Survey qw(variables_of);
use Types::Standard          qw(HashRef);

# One server that takes part in a switchover, and how we found it.

my @GLOBALS = (
    qw(read_only super_read_only relay_log_purge slave_checkpoint_period event_scheduler),
    MasterHA::Server->CLOSING_SWITCHES,
    'rpl_semi_sync_slave_enabled',
    map { "rpl_semi_sync_master_$_" } qw(enabled timeout wait_point wait_no_slave wait_for_slave_count)
);

has server   => ( is => 'rwp', isa => 'MasterHA::Server',           required => 1, handles => [qw(id label config)] );
has snapshot => ( is => 'ro',  isa => 'MasterHA::Server::Snapshot', required => 1 );
has log      => ( is => 'ro',  isa => 'MasterHA::Report::Log',      required => 1 );
has guard    => ( is => 'ro',  isa => 'MasterHA::Cluster::Locks',   required => 1 );

# Its entry in the journal.
has origin => ( is => 'ro', isa => HashRef, required => 1 );

sub origin_of_replica ( $class, $replica ) {
    return { %{ origin_of($replica) }, globals => _globals( $replica->snapshot ) };
}

# follows: it is to replicate from the new master. is_co_master: it does so already.
sub origin_of_master ( $class, $snapshot, $decision ) {
    my $channel = $decision->old_channel;
    return {
        globals      => _globals($snapshot),
        channel_name => $decision->old_channel_name,
        follows      => $decision->old_master_follows ? 1 : 0,
        is_co_master => $decision->is_master_master   ? 1 : 0,
        $channel
        ? (
            channel      => $channel->settings,
            executed     => $channel->executed,
            receiver_ran => $channel->receiver_runs ? 1 : 0,
            applier_ran  => $channel->applier_runs  ? 1 : 0,
            )
        : (),
    };
}

sub settings ($self) { return $self->origin->{channel} }
sub globals  ($self) { return $self->origin->{globals} }
sub binlog   ($self) { return $self->server->binlog }

sub replication ($self) {
    return $self->server->replication( $self->origin->{channel_name} // $self->settings->{name} );
}

sub was_on ( $self, $name ) {
    return ( $self->globals->{$name} // 'OFF' ) !~ /\A(?:OFF|0|DISABLED)\z/;
}

sub closing_switches ($self) {
    return grep { $self->was_on($_) } MasterHA::Server->CLOSING_SWITCHES;
}

sub is_writable ($self) {
    return $self->server->is_writable(1);
}

# A forked child must not talk through its parent's SQL session.
sub use_own_session ($self) {
    $self->_set_server( $self->server->twin->connect );
    return;
}

# Sets those of the variables that differ from what they were; all that we may change, if none is named.
sub restore ( $self, @names ) {
    my ( $then, %now ) = ( $self->globals, variables_of( $self->server ) );
    @names =
        grep { defined $then->{$_} && $then->{$_} ne ( $now{$_} // $then->{$_} ) } @names ? @names : @GLOBALS;
    $self->server->set_globals( $_ => $then->{$_} ) for @names;
    return;
}

# By position, MySQL's parallel applier shows its progress only every slave_checkpoint_period milliseconds.
sub hurry ($self) {
    return if !$self->snapshot->has_parallel_applier || $self->settings->{gtid};
    return $self->server->set_globals( slave_checkpoint_period => 1 )
        if defined $self->globals->{slave_checkpoint_period};
    return;
}

# Waits until it has applied the old master's binlog up to $end, which is { position, gtids }.
sub reach ( $self, $what, $end, $watch = sub ($) { } ) {
    my $snapshot = $self->snapshot;
    my $applier  = MasterHA::Cluster::Applier->new( map { $_ => $self->$_ } qw(replication snapshot log guard) );
    return $applier->reach(
        $what,
        $self->settings->{gtid}
        ? ( gtids => gtid_set( $snapshot->flavor, $end->{gtids} ) )
        : ( position => $end->{position} ),
        watch => sub ($channel) {
            fail( $self->label . ': its IO thread has stopped: ' . ( $channel->receiver_error // 'someone stopped it' ),
                kind => 'applier' )
                if !$channel->receiver_runs && !$self->has_received( $channel, $end );
            $watch->($channel);
        },
    );
}

sub has_applied ( $self, $channel, $end ) {
    return $channel->executed_gtids->contains( gtid_set( $channel->flavor, $end->{gtids} ) ) if $self->settings->{gtid};
    return $channel->executed && !is_before( $channel->executed, $end->{position} );
}

sub has_received ( $self, $channel, $end ) {
    return $channel->read && !is_before( $channel->read, $end->{position} );
}

sub _globals ($snapshot) {
    return { map { $_ => $snapshot->variable($_) } grep { defined $snapshot->variable($_) } @GLOBALS };
}

1;
