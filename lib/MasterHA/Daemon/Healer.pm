package MasterHA::Daemon::Healer;
use MasterHA::Class;

use List::Util qw(min uniq);
use MasterHA::Cluster;
use MasterHA::Daemon::Healer::FlapGuard;
use MasterHA::Daemon::Healer::Worker;
use MasterHA::Decision::Wanted qw(wanted_after);
use MasterHA::Error            qw(attempt or_undef);
use MasterHA::Fence::Arming;
use MasterHA::Fence::Reopening;
use MasterHA::Json qw(comparable);
use MasterHA::Operation::Rejoin::Prepare;
use MasterHA::Process::Background;
use MasterHA::State::Alarms       qw(acknowledgement load_alarms);
use MasterHA::State::MasterRecord qw(semi_sync_to_carry);
use MasterHA::State::Wanted       qw(load_wanted update_wanted);
use Scalar::Util                  qw(weaken);
use Types::Standard               qw(ArrayRef HashRef);

# Brings the cluster back to what it should be, as far as Decision::Drift allows. A repair can mean waiting for a slow
# host, a rejoin or a hook, so each server that needs one has a process of its own, as has each that a failover retired.

use constant ROUND_SECONDS => 0.1;

# After a longer time, semi-sync that is off may have been turned off, and a new master may have been closed.
use constant FRESH_MOVE_SECONDS => 600;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => [qw(log state)] );
has markers => ( is => 'ro', isa => 'MasterHA::State::Markers', required => 1 );

has _guard => ( is => 'lazy', isa => 'MasterHA::Daemon::Healer::FlapGuard', from => [qw(cluster markers)] );

# By server id: { process, digest of what it was started with }; and { since }, for those that need a repair.
has [qw(_workers _drifting)] => ( is => 'rw', isa => HashRef, default => sub { {} } );

# [ the newest file of the history, the last promotion as of then ]
has _promotion => ( is => 'rw', isa => ArrayRef, default => sub { [ q{}, undef ] } );

sub BUILD ( $self, $ ) {
    weaken $self;
    $self->markers->will_be_lifted( sub () { $self && $self->_may_lift_guard } );
    return;
}

# Takes in the last survey, and changes no server. $master is the config of whoever is shown as that, or undef.
sub compare ( $self, $master, $checkup = undef ) {
    my ( $cluster, $before, $repairs ) = ( $self->cluster, $self->_drifting, {} );
    attempt {
        return if !$cluster->last_survey || $self->state->has_open_journal;
        my $wanted = $self->_update_wanted( $master, $checkup );
        $repairs = MasterHA::Daemon::Healer::Worker->drift_of( $cluster, $wanted )->repairs;
    };    # the check reports a work dir that cannot be used
    return $self->_drifting( { map { $_ => $before->{$_} // { since => time } } keys %$repairs } );
}

# True if a failover has become possible again. The master may be $dead already.
sub lift_guard ( $self, $dead = undef ) {
    my ( $guard, $is_lifted ) = $self->_guard;
    return !!0 if !$guard->is_up || $self->state->has_open_journal || !$self->_may_lift_guard;
    attempt {
        $self->cluster->survey( $dead->id ) if $dead;
        $is_lifted = $guard->lift_if_whole( MasterHA::Daemon::Healer::Worker->drift_of( $self->cluster, {} ) );
    };
    return !!$is_lifted;
}

# Call this often, with the retired servers to watch. Each process ends by itself once it has nothing left to do.
sub work ( $self, @retired_ids ) {
    my ( $workers, @ids ) = ( $self->_workers, uniq @retired_ids, sort keys %{ $self->_drifting } );
    return if !@ids && !%$workers;
    my $digest = join "\0", $self->cluster->config->digest, $self->cluster->promoted // (), $self->_acknowledged_at;
    for my $id ( keys %$workers ) {
        my $process = $workers->{$id}{process};
        $process->stop         if $workers->{$id}{digest} ne $digest && !$self->_is_rejoining($process);
        delete $workers->{$id} if !$process->is_running;
    }
    for my $id ( grep { !$workers->{$_} } @ids ) {
        my $is_watched = grep { $_ eq $id } @retired_ids;
        my $job        = sub ($sleep) { $self->_look_after( $sleep, $id, $is_watched ) };
        my $process    = MasterHA::Process::Background->new( name => 'the healer', log => $self->log, job => $job );
        $workers->{$id} = { process => $process->start, digest => $digest };
    }
    return;
}

# Every repair can be cut off, and run again.
sub stop ($self) {
    my @processes = map { $_->{process} } values %{ $self->_workers };
    $_->stop for grep                 { !$self->_is_rejoining($_) } @processes;
    $self->state->stop_rejoin if grep { $_->is_running } @processes;
    $_->stop for @processes;
    %{ $self->_workers } = ();
    return;
}

# Those about servers that are still outside, or still need a repair.
sub alarms ($self) {
    my ( $troubled, @alarms ) = { %{ $self->_drifting }, %{ $self->cluster->retired } };
    attempt { @alarms = load_alarms( $self->state, $troubled ) } if %$troubled;
    return @alarms;
}

sub _may_lift_guard ($self) {
    return or_undef { $self->_guard->may_be_lifted( $self->_last_promotion ) };
}

sub _update_wanted ( $self, $config, $checkup ) {
    my ( $survey, $retired ) = ( $self->cluster->last_survey, $self->cluster->retired );
    my $master = $config && $survey->snapshot( $config->id );
    my %case   = ( survey => $survey, $master && $master->is_alive ? $self->_of_master( $master, $checkup ) : () );
    $case{facts}{strays} = [ grep { !$retired->{$_} && $_ ne $master->id } map { $_->id } $survey->strays ]
        if $case{master};

    my $before = load_wanted( $self->state );
    my $after  = wanted_after( %case, before => $before );
    update_wanted( $self->state, sub ($stored) { $after = wanted_after( %case, before => $stored ) } )
        if comparable($before) ne comparable($after);
    return $after;
}

# The monitor reopens a master that it had armed. One that is read-only against its own options has been closed by someone.
sub _of_master ( $self, $master, $checkup ) {
    my $move      = $self->_last_promotion;
    my $found     = $checkup ? $checkup->hosts->answer( $master, 'check_fence' ) : {};
    my $is_closed = !$master->is_writable && $found->{problems} && !$found->{starts_read_only} && !$found->{present};
    my $is_fresh =
           $move
        && $move->{commit}{new_master}{id} eq $master->id
        && time - $move->{ended_at} < FRESH_MOVE_SECONDS;
    return (
        master     => $master,
        facts      => MasterHA::Fence::Arming->facts_of($master),
        move       => $move     ? $move->{id}                                 : q{},
        semi_sync  => $is_fresh ? semi_sync_to_carry( $move->{record} // {} ) : undef,
        opened_as  => $is_fresh ? $move->{outcome}{opened_as}                 : undef,
        is_seen_to => $found->{has_restarted} || $is_closed,
    );
}

sub _last_promotion ($self) {
    my $newest = ( $self->state->list('history') )[-1] // q{};
    $self->_promotion( [ $newest, MasterHA::Fence::Reopening->last_promotion( $self->state ) ] )
        if $newest ne $self->_promotion->[0];
    return $self->_promotion->[1];
}

sub _acknowledged_at ($self) {
    return ( or_undef { acknowledgement( $self->state )->{at} } ) // 0;
}

sub _is_rejoining ( $self, $process ) {
    my $rejoin = or_undef { $self->state->running_rejoin };
    return $rejoin && $process->is_running && $rejoin->{process}{pid} == $process->pid;
}

# In the child. With none to watch it idles, or it would be started again and again.
sub _look_after ( $self, $sleep, $id, $is_watched ) {
    my ( $whole, %retired ) = ( $self->cluster->config, %{ $self->cluster->retired } );

    # --remove_dead_master_conf sets a section aside, but that server may come back all the same.
    $whole = MasterHA::Operation::Rejoin::Prepare->with_removed( $whole, $self->log )
        if grep { !$self->cluster->server_config($_) } keys %retired;
    my $cluster = MasterHA::Cluster->new(
        config   => $whole,
        log      => $self->log,
        retired  => \%retired,
        promoted => $self->cluster->promoted
    );
    $cluster->state->gives_way(1);
    my $config = $cluster->server_config($id);
    $sleep->(1) while !$config;
    my $worker =
        MasterHA::Daemon::Healer::Worker->new( cluster => $cluster, config => $config, is_watched => !!$is_watched );
    $sleep->( min( ROUND_SECONDS, $config->ping_interval ) ) while $worker->advance;
    return;
}

1;
