package MasterHA::Daemon::Healer::Worker;
use MasterHA::Class;

use List::Util                 qw(any max min);
use MasterHA::Check::OwnWrites qw(unwritten_replicas);
use MasterHA::Cluster::Repairs qw(tell_repair);
use MasterHA::Daemon::Healer::Alarms;
use MasterHA::Daemon::Healer::Repair;
use MasterHA::Daemon::Healer::Retired;
use MasterHA::Decision::Drift;
use MasterHA::Error qw(error_kind error_text or_undef);
use MasterHA::Fence::Reopening;
use MasterHA::Node::Clock         qw(now seconds_left);
use MasterHA::State::MasterRecord qw(load_record);
use MasterHA::State::Wanted       qw(load_wanted);
use Types::Standard               qw(Bool HashRef InstanceOf Maybe Num);

# Repairs one server, each time on a survey of its own. A repair that is needed again waits twice as long each time.

use constant { FIRST_RETRY_SECONDS => 1, BUSY_SECONDS => 0.2, LONGEST_PATIENCE_SECONDS => 5 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => [qw(log state)] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['id'] );

# A failover has retired it, or a switchover has left it behind.
has is_watched => ( is => 'ro', isa => Bool, required => 1 );

has _alarms    => ( is => 'lazy', isa => 'MasterHA::Daemon::Healer::Alarms' );
has _repair    => ( is => 'lazy', isa => 'MasterHA::Daemon::Healer::Repair', from => [qw(cluster config)] );
has _retired   => ( is => 'lazy', isa => Maybe [ InstanceOf ['MasterHA::Daemon::Healer::Retired'] ] );
has _next_look => ( is => 'rw',   isa => Num,  default => 0 );
has _is_well   => ( is => 'rw',   isa => Bool, default => 0 );

# By repair: { wait, next, began_at, failures, error, patience }.
has _tries => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Of the cluster's last survey.
sub drift_of ( $class, $cluster, $wanted ) {
    my @ids  = map { $_->id } $cluster->config->servers;
    my $move = ( any { $_->is_mute } @{ $cluster->last_survey->snapshots } )
        && or_undef { MasterHA::Fence::Reopening->last_promotion( $cluster->state ) };
    return MasterHA::Decision::Drift->new(
        switched_from => $move && $move->{operation} eq 'switchover' ? $move->{old_master}{id} : undef,
        survey        => $cluster->last_survey,
        wanted        => $wanted,
        retired       => $cluster->retired,
        rejoining     => { map { $_ => $cluster->is_rejoining($_) } @ids },
        rebuilding    => { map { $_ => $cluster->is_rebuilding($_) } @ids },
        time          => time,
        _of_closed_master($cluster),
    );
}

sub _of_closed_master ($cluster) {
    my $master = $cluster->last_survey->master;
    return if !$master || !$master->is_alive || $master->is_writable;
    my $record = ( or_undef { load_record( $cluster->state, $master->id ) } ) // {};
    my ( $unwritten, $known ) =
        ( unwritten_replicas( $cluster, $cluster->last_survey, $record ), $record->{history}{replicas} );

    # Without a position on record, a reset of its binlog would hide its writes: too little to close it.
    return is_behind_fence => !!$record->{before_restart},
        is_unwritten       => { %$unwritten{ grep { $known->{$_}{binlog} } keys %$unwritten } };
}

sub BUILD ( $self, $ ) {
    return $self->_alarms, $self->_retired;    # while it is still on the list
}

# Does what is due. False once nothing is left to do.
sub advance ($self) {
    $self->_alarms->save_the_rest;
    my $retired = $self->_retired;
    if ($retired) {
        return !!1 if $self->cluster->is_rebuilding( $self->id );
        my $was_back = $retired->is_back;
        $retired->look;
        $self->_note_return if $retired->is_back && !$was_back;
        return !!1          if !$retired->may_be_repaired;
    }
    $self->_look if !seconds_left( $self->_next_look );
    return !$self->_is_well || $retired && !$retired->is_done;
}

# It may have been set right meanwhile.
sub _note_return ($self) {
    delete $self->_tries->{rejoin};
    $self->_repair->has_been_back(1);
    return $self->_next_look(0);
}

sub _look ($self) {
    my $cluster = $self->cluster;
    $self->_next_look( now() + BUSY_SECONDS );
    return if $self->state->has_open_journal || $cluster->is_busy_with( $self->id );

    $self->_next_look( now() + $self->config->ping_interval );
    $cluster->survey;
    my $wanted = ( or_undef { load_wanted( $self->state ) } ) // {};    # the check reports that
    my ( $drift, $server ) = ( $self->drift_of( $cluster, $wanted ), $cluster->last_survey->snapshot( $self->id ) );
    my $kind = $drift->repair_of($server);
    $self->_is_well( !$kind );
    $self->_warn_if_left_behind( $drift, $server ) if !$kind;

    # The manager may not yet have taken in a new master.
    return $self->_put_off( $self->_tries->{master} //= {} ) if !$drift->master;
    return                                                   if !$kind;
    my $due = $self->_tries->{$kind}{next} // 0;
    return seconds_left($due) ? $self->_next_look( min( $self->_next_look, $due ) ) : $self->_try( $kind, $drift );
}

sub _try ( $self, $kind, $drift ) {
    my ( $try, $repair, $is_done ) = ( $self->_tries->{$kind} //= {}, $self->_repair );
    $try->{began_at} = now();
    my $error = eval { $is_done = $repair->$kind($drift); 1 } ? undef : $@;    # a lost lock is a failure like any other
    die $error                   if $error  && error_kind($error) eq 'signal';
    return $self->_put_off($try) if !$error && !$is_done;
    return $self->_next_look( now() + BUSY_SECONDS )
        if $error && error_kind($error) eq 'busy' && $self->state->is_locked;

    my $first = min( FIRST_RETRY_SECONDS, 5 * $self->config->ping_interval );
    $try->{wait} = min( $repair->longest_wait($kind), max( $first, 2 * ( $try->{wait} // 0 ) ) );
    $try->{next} = now() + $try->{wait};
    return $self->_note_failure( $kind, $try, $error ) if $error;
    @$try{qw(failures error)} = ( 0, undef );
    $self->_next_look(0);
    tell_repair( $self->cluster, $self->config, $kind, $repair->text_of( $kind, $drift ) );
    return $self->_alarms->tell_manager;
}

sub _put_off ( $self, $try ) {
    $try->{patience} = min( LONGEST_PATIENCE_SECONDS, 2 * ( $try->{patience} // BUSY_SECONDS ) );
    return $self->_next_look( now() + $try->{patience} );
}

# What fails once, and quickly, is often cured a second later. A delay ends by itself, and a server that has diverged stays so.
sub _note_failure ( $self, $kind, $try, $error ) {
    my ( $text, $cause ) = ( error_text($error), error_kind($error) );
    my $is_news = $text ne ( $try->{error} // q{} );
    $try->{error} = $text;
    return $is_news && $self->log->info($text) if $cause eq 'too_early';

    $try->{next} = 9**9**9 if $cause eq 'diverged';
    $self->_next_look( min( $self->_next_look, $try->{next} ) );
    tell_repair( $self->cluster, $self->config, $kind, $self->_repair->failure_of($kind), $text ) if $is_news;
    return if !$try->{failures}++ && $cause ne 'diverged' && now() - $try->{began_at} < LONGEST_PATIENCE_SECONDS;
    return $self->_alarms->raise(
        $kind eq 'rejoin' ? 'not_rejoined' : 'not_repaired',
        $self->_repair->failure_of($kind) =~ s/[.]\z/: /r . $text
    );
}

sub _warn_if_left_behind ( $self, $drift, $server ) {
    my ( $config, $entry ) = ( $self->config, $self->cluster->retired->{ $self->id } );
    return if !$entry || !$entry->{was_replica} || !$server->is_alive || $config->downtime;
    return if $self->_alarms->has_raised('left_behind');
    my $is_stopped = $drift->is_stopped_on_purpose($server);
    return if !$is_stopped && $config->auto_rejoin && $config->auto_repair && !$server->is_writable;
    return $self->_retired->warn_left_behind(
        $is_stopped
        ? 'Its SQL thread is stopped, maybe on purpose, so it is left so.'
        : 'It does not follow the master.'
    );
}

sub _build__alarms ($self) {
    return MasterHA::Daemon::Healer::Alarms->new(
        entry => $self->cluster->retired->{ $self->id },
        map { $_ => $self->$_ } qw(cluster config)
    );
}

sub _build__retired ($self) {
    return undef if !$self->is_watched;
    return MasterHA::Daemon::Healer::Retired->new(
        alarms => $self->_alarms,
        map { $_ => $self->$_ } qw(cluster config)
    );
}

1;
