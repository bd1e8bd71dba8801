package Test::Faults::Plan;
use v5.26;
use Moo;
use experimental 'signatures';

# What one round does, drawn from the seed and the round's number alone. A step is
#   fault    a method of the injector
#   target   0 for the master at the start of the round, then its replicas
#   phase    before; main; or the operation in which it strikes: failover, rejoin, switchover or rebuild
#   pause    seconds after the step before it, or after that operation has begun
#   lasts    seconds; or undef, until all is healed

use List::Util qw(all any pairgrep);
use Test::Faults::Dice;

#<<<
my @BEFORE = (
    lag => 8, lag_of_all => 4, stopped_applier => 3, stopped_receiver => 3, stopped_receivers => 1, backup_lock => 4,
    table_lock => 2, crash => 3, restart => 4, power_loss => 2, freeze => 2, full_disk => 3, purged_binlogs => 3,
    reset_binlogs => 2, failed_binlog => 1, unsynced_commits => 3, cut_link => 4, cut_port => 2, packet_loss => 2,
    manager_kill => 2, manager_freeze => 2, full_workdir => 1, second_manager => 2, node_kill => 2, node_freeze => 1,
    ssh_loss => 2, clock_step => 10, manager_clock_step => 10, slow_hook => 8, failing_hook => 3, killed_hook => 3,
);
my @MAIN = (
    crash => 14, restart => 4, shutdown => 1, power_loss => 6, freeze => 3, full_disk => 1, isolation => 3, split => 3,
    one_way_cut => 2, creeping_cut => 2, switchover => 9, rebuild => 2,
);
my @WITHIN = (
    crash => 5, restart => 5, power_loss => 3, freeze => 3, full_disk => 1, backup_lock => 2, stopped_applier => 1,
    stopped_receiver => 1, purged_binlogs => 1, isolation => 2, split => 2, one_way_cut => 1, cut_link => 2,
    cut_port => 2, packet_loss => 1, manager_kill => 6, manager_freeze => 3, full_workdir => 1, second_manager => 1,
    node_kill => 3, node_freeze => 1, ssh_loss => 2, clock_step => 4, manager_clock_step => 4,
);
#>>>

# About how long each takes.
my %SECONDS_OF = ( failover => 0.4, rejoin => 0.6, switchover => 0.8, rebuild => 6 );

my %ON_MASTER  = map { $_ => 1 } qw(purged_binlogs reset_binlogs failed_binlog unsynced_commits);
my %ON_REPLICA = map { $_ => 1 } qw(lag stopped_applier stopped_receiver backup_lock table_lock switchover rebuild
    promotion_by_hand);

has [qw(setup seed round)] => ( is => 'ro', required => 1 );

# A long round keeps its faults until the manager must have noticed them.
has [qw(steps is_long)] => ( is => 'rwp', init_arg => undef );
has _dice               => ( is => 'lazy' );

sub _build__dice ($self) { return Test::Faults::Dice->new( seed => join '/', 'plan', $self->seed, $self->round ) }

sub BUILD ( $self, $ ) {
    my $dice = $self->_dice;
    my $main = $dice->weighted(@MAIN);
    $self->_set_is_long( $dice->chance(8) && $self->setup->ping_interval < 1 );
    return $self->_set_steps( [ $self->_takeover ] ) if $dice->chance(3);

    my @before = map { $self->_before } 1 .. $dice->weighted( 0 => 2, 1 => 5, 2 => 3, 3 => 1 );
    my @within = map { $self->_within($main) } 1 .. $dice->weighted( 0 => 4, 1 => 5, 2 => 2 );
    return $self->_set_steps( [ @before, $self->_main($main), @within ] );
}

sub _draw ( $self, @weights ) {
    my $setup = $self->setup;
    return $self->_dice->weighted(
        pairgrep { ( $a !~ /clock/ || $setup->choice('clocks') ) && ( $a !~ /hook/ || $setup->choice('hooks') ) }
        @weights
    );
}

sub _before ($self) {
    my ( $dice, $fault ) = ( $self->_dice, $self->_draw(@BEFORE) );
    my $is_brief = $fault !~ /lag|hook|unsynced/ && $dice->chance(20);
    my $target   = $fault =~ /node|ssh|clock|cut|packet/ ? $self->_any_server : $self->_any_replica;
    return $self->_step( $fault, before => $target, $dice->between( 0.05, 0.4 ), $is_brief );
}

# Now and then a routine check has seen what went before.
sub _main ( $self, $fault ) {
    my $dice  = $self->_dice;
    my $pause = $dice->between( 0.1, 0.6 ) + ( $dice->chance(12) ? 3.3 : 0 );
    my $step  = $self->_step( $fault, main => 0, $pause, $dice->chance(10) );
    return $step if $fault ne 'creeping_cut';

    my ( $here, $there ) = $step->{sides}->@*;
    my @links = map {
        my $one = $_;
        map { [ [$one], [$_] ] } @$there
    } @$here;
    return
        map { +{ %$step, sides => $_, lasts => undef, pause => $dice->one_of( 0.1, 0.3, 0.6, 1.2 ) } }
        $dice->shuffled(@links);
}

sub _within ( $self, $main ) {
    my $dice       = $self->_dice;
    my $is_command = exists $SECONDS_OF{$main};
    my $phase      = $is_command ? $main : $dice->weighted( failover => 6, rejoin => 3, rebuild => 1 );
    my $fault =
        $self->_draw( @WITHIN, $phase =~ /switchover|rebuild/ ? ( command_kill => 12, command_freeze => 4 ) : () );
    my $pause = $dice->between( 0, $SECONDS_OF{$phase} * $dice->fraction );
    return $self->_step( $fault, $phase => $self->_any_server, $pause, $dice->chance(50) );
}

# Nothing else strikes then, because the operator has taken on all that follows.
sub _takeover ($self) {
    return (
        $self->setup->choice('hooks') ? $self->_step( slow_hook => before => 0, 0, 0 ) : (),
        $self->_step( crash             => main     => 0, 0.3,                              0 ),
        $self->_step( promotion_by_hand => failover => 0, $self->_dice->between( 0, 0.05 ), 0 ),
    );
}

sub _any_replica ($self) { return $self->_dice->one_of( 1 .. $self->setup->choice('servers') - 1 ) }
sub _any_server  ($self) { return $self->_dice->one_of( 0, 0 .. $self->setup->choice('servers') - 1 ) }

sub _step ( $self, $fault, $phase, $target, $pause, $is_brief ) {
    my $dice = $self->_dice;
    $target = $ON_MASTER{$fault} ? 0 : $ON_REPLICA{$fault} ? $target || $self->_any_replica : $target;
    my $seconds = $dice->between( 0.1, 1.5 );
    return {
        fault  => $fault,
        phase  => $phase,
        target => $target,
        pause  => $pause,
        lasts  => $is_brief && $fault !~ /switchover|rebuild|_kill/
            || $fault =~ /restart|shutdown|manager_kill/ ? $seconds : undef,
        share => $dice->fraction,    # for what else the fault leaves to chance
        $fault =~ /cut|isolation|split|packet/ ? $self->_shape( $fault, $target ) : (),
    };
}

# Which parties lose each other, and how.
sub _shape ( $self, $fault, $target ) {
    my $dice   = $self->_dice;
    my @others = $dice->shuffled( 'manager', grep { $_ != $target } 0 .. $self->setup->choice('servers') - 1 );
    return sides => [ [$target], [ $others[0] ] ]                                  if $fault eq 'cut_link';
    return sides => [ [$target], [ @others, $dice->chance(25) ? 'clients' : () ] ] if $fault eq 'isolation';
    return sides => [ [$target], $dice->chance(50) ? ['manager'] : \@others ],
        port     => $dice->one_of( 22, 3306 )
        if $fault eq 'cut_port';

    my @with  = splice @others, 0, $dice->one_of( $fault eq 'split' ? 1 : 0, 0 .. $#others );
    my @sides = ( [ $target, @with ], \@others );
    return sides => [ $dice->shuffled(@sides) ], one_way => 1 if $fault eq 'one_way_cut';
    return sides => \@sides,
        $fault eq 'packet_loss' ? ( percent => $dice->one_of( 5, 15, 40 ) ) : ();
}

sub _main_step ($self) {
    return ( grep { $_->{phase} eq 'main' } $self->steps->@* )[0];
}

# The master is gone for good, and nothing else that happens is a reason to refuse.
sub must_fail_over ($self) {
    my $main = $self->_main_step;
    return 0 if $main->{lasts} || $main->{fault} !~ /\A(?:crash|freeze|power_loss|isolation)\z/;
    my @others = grep { $_->{phase} =~ /before|failover/ && $_->{fault} !~ /clock|slow_hook/ } $self->steps->@*;
    return 1 if !@others;
    return 0 if $main->{fault} ne 'crash';

    my @hindrances = grep { $_->{fault} !~ /\A(?:lag|lag_of_all|manager_kill|unsynced_commits)\z/ } @others;
    return 1 if !@hindrances;
    return 0 if @hindrances > 1 || $self->setup->candidate_count < 2 || any { $_->{fault} eq 'manager_kill' } @others;
    return ( all { $_->{phase} eq 'before' && $_->{fault} =~ /_lock|full_disk/ } @hindrances ) ? 1 : 0;
}

sub text ($self) {
    return join( ', ', map { text_of($_) } $self->steps->@* ) . ( $self->is_long ? ', for long' : q{} );
}

sub text_of ($step) {
    my $where =
          $step->{sides} ? join $step->{one_way} ? '>' : '|', map { join '+', @$_ } $step->{sides}->@*
        : $step->{fault} =~ /manager|workdir|hook|command|_all|receivers/ ? undef
        :                                                                   $step->{target};
    return join q{}, $step->{fault}, defined $where ? "($where)" : (), $step->{port} ? ":$step->{port}" : (),
        $step->{lasts} && $step->{fault} !~ /restart|shutdown/ ? sprintf( ' for %.1f s', $step->{lasts} ) : (),
        $SECONDS_OF{ $step->{phase} }                          ? " in a $step->{phase}"                   : ();
}

1;
