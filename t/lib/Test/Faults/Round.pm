package Test::Faults::Round;
use v5.26;
use Moo;
use experimental 'signatures';

# One round, from a whole cluster to a whole cluster: strike under load, heal, let the daemon work, and ask the judge.

use List::Util          qw(all any min);
use Test::Cluster::Util qw(now);
use Test::Faults::Clients;
use Test::Faults::Diary;
use Test::Faults::Injector;
use Test::Faults::Inspection qw(contents_of has_semi_sync options_of roles_of try_on);
use Test::Faults::Judge;
use Test::Faults::Operator;
use Time::HiRes qw(sleep);

use constant {
    FAILOVER_SECONDS => 25,
    COMMAND_SECONDS  => 120,
    STATUS_SECONDS   => 30,
    LOOK_SECONDS     => 3,
    BRIEF_SECONDS    => 1
};

has [qw(stage plan patience)] => ( is => 'ro', required => 1 );

# The troubles of the round before, whose gaps in monitoring may reach into this one.
has earlier_troubles => ( is => 'ro', default => sub { [] } );

has [qw(diary clients operator)]                              => ( is => 'lazy' );
has [qw(injector first_master first_manager commands_before)] => ( is => 'rwp' );
has [qw(_healed_at _missed_failover _asking _had_semi_sync)]  => ( is => 'rw' );
has _armed                                                    => ( is => 'rw', default => sub { [] } );

sub _build_diary    ($self) { return Test::Faults::Diary->new( stage => $self->stage ) }
sub _build_clients  ($self) { return Test::Faults::Clients->new( stage => $self->stage, round => $self->plan->round ) }
sub _build_operator ($self) { return Test::Faults::Operator->new( stage => $self->stage, diary => $self->diary ) }

# Returns the judge's failures.
sub run ($self) {
    $self->_begin;
    $self->_strike;
    $self->_let_it_work;
    $self->injector->heal_all;
    $self->_healed_at( now() );
    $self->injector->is_taken_over ? $self->_pass(3) : $self->_settle;
    return $self->_judge;
}

sub _begin ($self) {
    my ( $stage, $diary ) = ( $self->stage, $self->diary );
    my $master   = roles_of($stage)->{master} // die "The round begins with no master\n";
    my @machines = ( $stage->machine( $master->name ), grep { $_->name ne $master->name } $stage->machines );
    $diary->note( 'The targets are ' . join ', ', map { "$_ = " . $machines[$_]->name } keys @machines );
    $self->_set_first_master( $master->name );
    $self->_set_first_manager( $stage->manager->process );
    $self->_had_semi_sync( has_semi_sync($master) );
    $self->_set_commands_before( scalar $stage->cluster->commands->@* );
    $self->_set_injector(
        Test::Faults::Injector->new( machines => \@machines, map { $_ => $self->$_ } qw(stage diary operator) ) );
    $self->clients->start;
    return $self->_pass( 30, sub () { $self->clients->acks->@* >= 5 } ) || die "The clients cannot begin to write\n";
}

# Lets the world go on for so many seconds, or until the condition holds.
sub _pass ( $self, $seconds, $condition = undef ) {
    my $deadline = now() + $seconds;
    until ( $condition && $condition->() ) {
        return 0 if now() >= $deadline;
        sleep $self->_armed->@* ? 0.004 : 0.015;
        $self->_tend;
    }
    return 1;
}

sub _tend ($self) {
    my ( $stage, $diary ) = ( $self->stage, $self->diary );
    $diary->read_log;
    $self->operator->tend;
    $self->_strike_within;
    $self->injector->tend;
    for my $machine ( $stage->machines ) {
        my $fate = $machine->tend;
        $diary->stopped( $machine->name, $fate ) if $fate;
    }
    $diary->note('The manager is started') if $stage->manager->tend;
    return $self->_take_status;
}

sub _strike ($self) {
    my @within = grep { $_->{phase} !~ /before|main/ } $self->plan->steps->@*;
    for my $step ( grep { $_->{phase} =~ /before|main/ } $self->plan->steps->@* ) {
        $self->_pass( $step->{pause} );
        push $self->_armed->@*, splice @within if $step->{phase} eq 'main';
        $self->injector->strike($step);
    }
    return;
}

sub _strike_within ($self) {
    my @waiting;
    for my $step ( $self->_armed->@* ) {
        my $start = $self->diary->start_of( $step->{phase} );
        if ( !$start || now() < $start + $step->{pause} ) { push @waiting, $step; next }
        $self->injector->strike( { %$step, $self->_healed_at ? ( lasts => $step->{lasts} // BRIEF_SECONDS ) : () } );
    }
    return $self->_armed( \@waiting );
}

# The faults stay until there is a new master, or the manager has had its time.
sub _let_it_work ($self) {
    my ( $plan, $diary, $since ) = ( $self->plan, $self->diary, now() );
    my $window    = 3 * $plan->setup->ping_interval;
    my $has_moved = sub () {
        any { $_ ne $self->first_master } keys $self->clients->writers_since($since)->%*;
    };
    if ( $plan->must_fail_over ) {
        $self->_missed_failover( !$self->_pass( $window + min( FAILOVER_SECONDS, $self->patience ), $has_moved ) );
    }
    else {
        my $was_busy = $self->operator->is_busy;
        $self->_pass( $window + 1.5, sub () { $has_moved->() || $was_busy && !$self->operator->is_busy } );
        $self->_pass(
            2,
            sub () {
                $has_moved->() || !grep { $diary->is_running($_) } qw(failover switchover);
            }
        );
    }
    $self->_pass(0.4);
    return if !$plan->is_long;
    $self->_pass( $since + 3.5 + 10 * $plan->setup->ping_interval - now() );

    # The status of a manager that is frozen takes longer to go stale.
    return if any { $_->{fault} eq 'manager_freeze' } $plan->steps->@*;
    $self->_ask_status;
    return $self->_pass( 3, sub () { !$self->_asking } ) && $self->_pass(0.2);
}

sub _ask_status ($self) {
    return $self->_asking // $self->_asking(
        { from => now(), process => $self->stage->manager->spawn(qw(masterha_ctl status --format=json)) } );
}

sub _take_status ($self) {
    my $asking  = $self->_asking or return;
    my $process = $asking->{process};
    $process->kill if now() > $asking->{from} + STATUS_SECONDS;
    return         if $process->is_running;
    $self->_asking(undef);
    $self->diary->note( 'The status has exit code ' . $process->exit );
    return push $self->diary->statuses->@*,
        { from => $asking->{from}, until => now(), is_good => !$process->exit, text => $process->stdout };
}

sub _status ($self) {
    $self->_pass( 2 * STATUS_SECONDS, sub () { !$self->_asking } );
    $self->_ask_status;
    $self->_pass( 2 * STATUS_SECONDS, sub () { !$self->_asking } );
    return $self->diary->statuses->[-1];
}

# Until all is well, or has not become so within the patience after the last fault or command.
sub _settle ($self) {
    my ( $operator, $stirred_at, $asked_at ) = ( $self->operator, now(), now() );
    my $is_quiet = sub () { !$operator->is_busy && !$self->injector->is_active };
    while ( now() < $stirred_at + $self->patience ) {
        if ( !$is_quiet->() ) {
            $self->_pass( COMMAND_SECONDS, $is_quiet ) or last;
            $self->_healed_at( $stirred_at = now() );
        }
        my $roles = roles_of( $self->stage );
        $operator->start_stopped_threads($roles);
        my $is_in_doubt =
            $roles->{master} && $self->plan->setup->choice('xa') && !$operator->end_prepared( $roles->{master} );
        my $was_whole = !$roles->{strays}->@*;
        my $has_news  = $was_whole && !$self->diary->is_running('rejoin') || $self->diary->alarmed_at > $asked_at;
        if ( $has_news || now() > $asked_at + LOOK_SECONDS ) {
            my ( $armed, $status ) = ( scalar $self->_armed->@*, $self->_status );
            $asked_at = now();
            next if $self->_armed->@* != $armed;    # something has struck meanwhile
            $roles = roles_of( $self->stage );
            next if $operator->attend( $roles, $status );
            return
                if $was_whole && !$is_in_doubt && $status->{is_good} && $self->_is_serving( $roles, $status->{from} );
        }
        $self->_pass(0.15);
    }
    return $self->_status;
}

sub _is_serving ( $self, $roles, $since ) {
    return
          !$roles->{strays}->@*
        && $self->clients->writers_since($since)->{ $roles->{master}->name }
        && ( !$self->_semi_sync || has_semi_sync( $roles->{master} ) );
}

sub _semi_sync ($self) {
    return $self->_had_semi_sync && !$self->operator->has_changed_semi_sync && $self->stage->setup->choice('semi_sync');
}

sub _judge ($self) {
    my ( $stage, $diary, $ended_at ) = ( $self->stage, $self->diary, now() );
    $self->_armed( [] );
    $self->clients->stop;
    my %holdings = $self->_holdings;
    $self->operator->tidy_up;
    $diary->read_log;
    my $judge = Test::Faults::Judge->new(
        %holdings,
        ( map { $_ => $diary->$_ } qw(failovers promotions stops statuses) ),
        troubles        => [ $diary->troubles->@*, grep { $_->{kind} eq 'unwatched' } $self->earlier_troubles->@* ],
        acks            => $self->clients->acks,
        outputs         => [ $diary->log, map { $_->stderr } $self->commands ],
        semi_sync       => $self->_semi_sync,
        voters          => $stage->setup->voters,
        wanted_options  => $stage->channel_options,
        ping_interval   => $stage->setup->ping_interval,
        first_master    => $self->first_master,
        healed_at       => $self->_healed_at,
        ended_at        => $ended_at,
        is_taken_over   => $self->injector->is_taken_over,
        missed_failover => $self->_missed_failover,
    );
    $diary->count( 'commits acknowledged', scalar $self->clients->acks->@* );
    $diary->count("commits: $_") for map { ( $_->{kind}, "$_->{user} by $_->{route}" ) } $self->clients->acks->@*;
    $diary->count( 'commits lost', $judge->lost_count ) if !$judge->is_taken_over;
    return $judge->failures;
}

sub commands ($self) {
    my $all = $self->stage->cluster->commands;
    return $self->first_manager // (), $all->@[ ( $self->commands_before // 0 ) .. $#$all ];
}

# A commit whose client has gone may still be on its way, so servers that differ are read once more.
sub _holdings ($self) {
    my $roles    = roles_of( $self->stage );
    my $master   = $roles->{master} or return strays => [ map { $_->name } $roles->{strays}->@* ];
    my %is_stray = map { $_->name => 1 } $roles->{strays}->@*;
    $self->_pass( 3, sub () { $self->operator->end_prepared($master) } );

    my ( @followers, %contents );
    for ( 1, 2 ) {
        @followers =
            $self->_caught_up( $master, grep { $_ != $master && !$is_stray{ $_->name } } $self->stage->servers );
        $self->operator->end_prepared($master);
        %contents = map { $_->name => try_on( $_, \&contents_of ) } $master, @followers;
        delete @contents{ grep { !$contents{$_} } keys %contents };
        last if all { keys %$_ == keys( ( $contents{ $master->name } // {} )->%* ) } values %contents;
    }
    return (
        master              => $master->name,
        ends_with_semi_sync => has_semi_sync($master),
        contents            => \%contents,
        options             => { map { $_->name => try_on( $_, \&options_of ) // {} } @followers },
        strays              => [ grep { !$contents{$_} } $self->stage->setup->names ],
    );
}

# No applier lets DDL overtake an earlier commit.
sub _caught_up ( $self, $master, @replicas ) {
    state $count = 0;
    my $table = 'end_' . ++$count;
    try_on( $master, sub ($) { $master->sql("CREATE TABLE app.$table (id INT)") } ) or return;
    my $has_it = sub ($server) { $server->value("SHOW TABLES FROM app LIKE '$table'") };
    $self->_pass(
        $self->patience,
        sub () {
            all { try_on( $_, $has_it ) } @replicas;
        }
    );
    return grep { try_on( $_, $has_it ) } @replicas;
}

1;
