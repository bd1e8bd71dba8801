package MasterHA::Check::Locks;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt);
use MasterHA::Server;
use MasterHA::Server::AtOnce qw(map_at_once);

# What holds up the master's clients, or would hold up a replica in a failover now: other sessions' locks, and settings
# that shut everyone out.

# A backup's brief lock is no alarm.
use constant WAITED_SECONDS => 2;

my %EFFECT_OF = (
    global => 'it can apply nothing, and would take no write',
    backup => 'its SQL thread cannot be stopped',
    table  => 'writes there have to wait',
    row    => 'its SQL thread has to wait',
);

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',            required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );

sub findings ($self) {
    my $of_replica =
        sub ($replica) { return $self->_of_locks($replica), _of_offline_mode($replica), _of_access_mode($replica) };
    my $master = $self->topology->master or return;
    return map_at_once { $_ == $master ? $self->_of_master($_) : $of_replica->($_) } $master, $self->topology->replicas;
}

sub _of_master ( $self, $master ) {
    return if !$master->is_alive;
    my ( $server, $lock, @waiting ) = $self->cluster->server( $master->config );
    attempt {
        ($lock) = grep { $_->{kind} eq 'global' } $server->blockers->instance_locks or return;
        @waiting = grep {
            ( $_->{State} // q{} ) =~ /Waiting for (?:global read|commit|backup) lock/ && $_->{Time} >= WAITED_SECONDS
        } $server->sessions->clients;
    };
    return if !@waiting;
    return finding(
        warning => 'master_locked',
        $master,
        "every write waits, because of $lock->{text}",
        'If it lasts, end that session, and take backups from a replica',
        is_alarm => 1
    );
}

# One lock is enough to name: it hides those behind it.
sub _of_locks ( $self, $replica ) {
    my $blockers = $self->cluster->server( $replica->config )->blockers;
    my $lock;
    attempt { ($lock) = grep { $_ && $EFFECT_OF{ $_->{kind} } } $blockers->of_applier, $blockers->locks };
    return if !$lock;
    return finding(
        warning => 'replica_locked',
        $replica,
        "$EFFECT_OF{ $lock->{kind} }, because of $lock->{text}",
        'A failover would prefer another replica, or wait for the lock. If it lasts, end that session',
        effect => 'degrades'
    );
}

sub _of_offline_mode ($replica) {
    return if !$replica->snapshot->is_on('offline_mode');
    return finding(
        warning => 'offline_mode',
        $replica,
        'it has offline_mode=ON, so no client can log in',
        'A failover elects it only if there is no other, and then turns the mode off. If it is meant to serve, SET GLOBAL offline_mode=OFF'
    );
}

sub _of_access_mode ($replica) {
    my ($name) = grep { $replica->snapshot->is_on($_) } MasterHA::Server->READ_ONLY_TRANSACTIONS or return;
    return finding(
        warning => 'read_only_transactions',
        $replica,
        "it has $name=ON, so its SQL thread would fail at its next start",
        'Turn that off, and leave the job to read_only. A failover or switchover does so too'
    );
}

1;
