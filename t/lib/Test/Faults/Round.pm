package Test::Faults::Round;
use v5.26;
use Moo;
use experimental 'signatures';

# One round: two faults under load, the product's answer, the judgement, and the repair.

use Test::Cluster::Util qw(eventually now);
use Test::Faults::Injector;
use Test::Faults::Repair;
use Test::Interrupt;
use Time::HiRes qw(sleep);

use constant { HANG_SECONDS => 90, WATCHED_SECONDS => 2, MOST_RUNS => 6 };

has [qw(cluster plan is_semi_sync count)] => ( is => 'ro', required => 1 );
has master                                => ( is => 'rw', required => 1 );
has [qw(injector _manager _log_start)]    => ( is => 'rw' );
has problems                              => ( is => 'ro', default => sub { [] } );

sub run ($self) {
    my ( $plan, $old ) = ( $self->plan, $self->master );
    $self->_begin;
    $self->_strike;
    if   ( $plan->includes('switchover') ) { $self->_switch }
    else                                   { $self->_let_manager_work }
    $self->_judge_failover($old) if $self->_has_failed_over;
    $self->_end_manager;
    $self->_repair($old) if !$self->problems->@*;
    return $self;
}

sub _complain ( $self, @problems ) { return push $self->problems->@*, @problems }
sub _log ($self) { return substr $self->cluster->log, $self->_log_start }

sub _has_failed_over ($self) { return scalar $self->_log =~ /^loss verdict: /m }

sub _others ( $self, @servers ) {
    my %is_named = map { $_->name => 1 } @servers;
    return grep { !$is_named{ $_->name } } $self->cluster->servers;
}

sub _begin ($self) {
    my $cluster = $self->cluster;
    $self->_log_start( length $cluster->log );
    $self->injector(
        Test::Faults::Injector->new(
            replicas => [ $self->_others( $self->master ) ],
            map { $_ => $self->$_ } qw(cluster plan master is_semi_sync)
        )
    );
    $self->master->enable_semi_sync_source if $self->is_semi_sync;
    $self->_manager( $cluster->start_manager( '--ignore_last_failover', $self->_killing ) );
    $cluster->ledger->start( interval => 0.005 );
    return;
}

sub _killing ($self) {
    my $plan = $self->plan;
    return () if !$plan->includes('manager_kill') || !$plan->statement;
    return { env => Test::Interrupt::env( statement => $plan->statement, children_too => $plan->replica ) };
}

sub _strike ($self) {
    my ( $plan, $injector ) = ( $self->plan, $self->injector );
    for my $fault ( grep { $injector->can($_) } $plan->faults->@* ) {
        sleep $plan->pause;
        $injector->$fault;
    }
    if ( $plan->includes('manager_kill') && !( $plan->statement && $plan->may_fail_over ) ) {
        sleep $plan->kill_delay;
        $self->_manager->kill;
    }
    return;
}

# As a service manager would, this starts the manager again whenever it ends without having failed over.
sub _let_manager_work ($self) {
    my ( $plan, $began, $runs ) = ( $self->plan, now(), 1 );
    my $is_over = sub {
        $self->injector->thaw_replica if now() - $began > 1 + $plan->pause;
        return !$plan->must_fail_over && now() - $began > WATCHED_SECONDS && $self->_is_left_alone
            if $self->_manager->is_running;
        my $exit = $self->_manager->exit;
        return 1 if $exit == 0 || $exit == 10 || ++$runs > MOST_RUNS;
        $self->count->( $exit == 137 ? 'manager kills' : 'manager refusals' );
        $self->_manager( $self->cluster->spawn( 'masterha_manager', '--ignore_last_failover' ) );
        return 0;
    };
    return $self->_complain( 'hang: nothing was settled within ' . HANG_SECONDS . ' s' )
        if !eventually( $is_over, HANG_SECONDS );
    $self->_complain('needless failover')           if !$plan->may_fail_over && $self->_log =~ /Master is down/;
    $self->_complain('the master was not replaced') if $plan->must_fail_over && !$self->_has_failed_over;
    return;
}

# A master that is back before the manager has seen it dead may stay.
sub _is_left_alone ($self) {
    return 1 if !$self->plan->may_fail_over;
    return $self->_manager->log =~ /succeeded, waiting until(?!.*Ping\(\w+\) of \S+ failed)/s;
}

# Under a fault it may be refused or undone. Whatever it leaves open, the same command must close.
sub _switch ($self) {
    my ( $cluster, $target ) = ( $self->cluster, ( $self->_others( $self->master ) )[ $self->plan->percent % 2 ] );
    my @command = (
        qw(masterha_master_switch --master_state=alive --interactive=0 --pause_manager --orig_master_is_new_slave),
        '--max_write_block=2',
        '--new_master_host=' . $target->hostname,
        '--new_master_port=' . $target->port,
    );
    my $run = $cluster->spawn( @command, $self->_killing );
    eventually( sub { !$run->is_running }, WATCHED_SECONDS + 1 );
    $self->injector->heal;
    $self->_start_appliers;
    $run->finish(HANG_SECONDS);
    $cluster->spawn(@command)->finish(HANG_SECONDS) if -e $cluster->workdir . '/app.state/journal.json';

    my @writable = grep { $_->is_writable } $cluster->servers;
    return $self->_complain( 'after the switchover ' . @writable . ' servers are writable' ) if @writable != 1;
    $self->count->( $writable[0] == $target ? 'switchovers' : 'switchovers refused or undone' );
    $self->_complain('needless failover') if $self->_log =~ /Master is down/;
    return $self->master( $writable[0] );
}

sub _start_appliers ($self) {
    return if !$self->plan->includes('stopped_applier');
    $_->start_sql_thread for grep { $_->replica_status } $self->_others( $self->master );
    return;
}

sub _judge_failover ( $self, $old ) {
    my ( $cluster, $ledger, $log ) = ( $self->cluster, $self->cluster->ledger, $self->_log );
    my ( $verdict, $fenced ) = map { ( $log =~ /^$_: (.*?) \(/mg )[-1] } 'loss verdict', 'fenced';
    $self->injector->thaw_replica;
    my @writable = grep { $_->is_writable } $self->_others($old);
    return $self->_complain( 'after the failover ' . @writable . ' survivors are writable' ) if @writable != 1;
    my $master = $self->master( $writable[0] );
    $self->count->($_) for 'failovers', "verdict '$verdict'";

    # A fenced master may come back while its clients are still trying.
    if ( $fenced eq 'yes' ) {
        if ( $log =~ /^fenced: yes \(its lease/m ) {
            $cluster->heal;
            eventually( sub { !$old->is_running }, HANG_SECONDS )
                or $self->_complain('the stopped master is not ended');
        }
        $old->is_running ? $old->thaw->wait_until_up : $old->start;
        $self->_complain('the fenced master is writable') if $old->is_writable;
    }
    $ledger->wait_for_writes( 10, on => $master )->stop;

    my $found    = $ledger->verdict($master);
    my $may_lose = $self->plan->hides_binlog && !$self->is_semi_sync;
    $self->_complain("false verdict: 'none lost', but $found->{lost} are") if $found->{lost} && $verdict eq 'none lost';
    return if !$may_lose;
    $self->count->( 'commits lost out of reach', $found->{lost} );
    return $ledger->forgive( $found->{ids}{lost}->@* );
}

sub _end_manager ($self) {
    $self->_manager->signal('TERM')->finish(HANG_SECONDS);
    $self->_complain('a Perl warning or error is in the log') if $self->_log =~ / at \S+ line \d+/;
    return;
}

sub _repair ( $self, $old ) {
    my ( $cluster, $master ) = ( $self->cluster, $self->master );
    $self->injector->heal;
    $old->is_running ? $old->wait_until_up : $old->start;
    $self->_start_appliers if $master == $old;

    my $repair = Test::Faults::Repair->new( map { $_ => $self->$_ } qw(cluster plan master count) );
    $cluster->ledger->start( on => [$master] ) if $self->_has_failed_over;
    my ( $problems, $diverged ) = $repair->rejoin( grep { !$_->replicates_from($master) } $self->_others($master) );
    $self->_complain( @$problems,
        $cluster->problems( master => $master, replicas => [ $self->_others( $master, @$diverged ) ] ) );
    $self->count->( 'commits acknowledged', $cluster->ledger->acknowledged );
    return $self->problems->@* || $repair->empty_and_rebuild(@$diverged);
}

1;
