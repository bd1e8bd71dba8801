package Test::Faults;
use v5.26;
use Moo;
use experimental 'signatures';

# Runs rounds of faults on one combination, each as a test. xt/faults describes them.

use File::Spec             ();
use Test::Cluster::Sandbox qw(needs_root);
use Test::Cluster::Util    qw(now);
use Test::Faults::Evidence qw(save_evidence);
use Test::Faults::Plan;
use Test::Faults::Round;
use Test::Faults::Setup;
use Test::Faults::Stage;
use Test::Faults::Tally;
use Test::More;

has [qw(combination seed)] => ( is => 'ro', required => 1 );

# Longer than the daemon's longest wait before it tries a failover again.
has patience => ( is => 'ro', default => 75 );

has settings     => ( is => 'ro', default => sub { {} } );
has tally        => ( is => 'ro', default => sub { Test::Faults::Tally->new } );
has evidence_dir => ( is => 'ro', default => sub { File::Spec->tmpdir . "/masterha-faults-$>" } );
has keeps_all    => ( is => 'ro', default => 0 );

# The cluster, the first round that it has served, and the last.
has [qw(_stage _first_number _last_round)] => ( is => 'rw' );

sub plan_of ( $self, $number ) {
    my %which = ( seed => $self->seed, round => $number );
    return Test::Faults::Plan->new( %which, setup => Test::Faults::Setup->new(%which) );
}

sub run ( $self, @numbers ) {
    needs_root('the fault run');
    $self->run_round($_) for @numbers;
    return $self->stop;
}

sub run_round ( $self, $number ) {
    my ( $plan, $began_at, $last ) = ( $self->plan_of($number), now(), $self->_last_round );
    $self->stop if $last && ( $last->plan->round != $number - 1 || $last->plan->setup->number != $plan->setup->number );

    my $round;
    my $failures = eval {
        $round = $self->_new_round($plan);
        $round->run;
    } // { error_of_the_run => $@ };
    my $title  = sprintf '%s, seed %d, round %d: %s', $self->combination->{name}, $self->seed, $number, $plan->text;
    my @report = ( ( map { "$_: $failures->{$_}" } sort keys %$failures ), 'Repeat: ' . $self->_command($number) );
    if ( %$failures || $self->keeps_all ) {
        my $dir = join '-', $self->evidence_dir . '/' . $self->combination->{name} =~ tr/:/-/r, $self->seed, $number;
        save_evidence( $dir, join( "\n", $title, $plan->setup->text, @report, q{} ), $self->_stage, $round );
        push @report, "Evidence: $dir";
    }
    $self->_last_round($round);
    $self->stop if %$failures || $round->injector->is_taken_over;

    $self->tally->add(
        combination => $self->combination->{name},
        seed        => $self->seed,
        round       => $number,
        failures    => $failures,
        counts      => { $round ? $round->diary->counts->%* : (), seconds => now() - $began_at },
    );
    return ok( !%$failures, sprintf '%s (%.1f s)', $title, now() - $began_at ) || diag join "\n", @report;
}

sub _new_round ( $self, $plan ) {
    if ( !$self->_stage ) {
        note 'Set-up: ', $plan->setup->text;
        $self->_first_number( $plan->round );
        $self->_stage(
            Test::Faults::Stage->new( setup => $plan->setup, map { $_ => $self->$_ } qw(combination settings) ) )
            ->start;
    }
    return Test::Faults::Round->new(
        stage            => $self->_stage,
        plan             => $plan,
        patience         => $self->patience,
        earlier_troubles => $self->_last_round ? $self->_last_round->diary->troubles : [],
    );
}

sub stop ($self) {
    $self->_stage->stop if $self->_stage;
    $self->$_(undef) for qw(_last_round _stage);
    return;
}

# From the round in which this cluster was built.
sub _command ( $self, $number ) {
    my ( $first, $settings ) = ( $self->_first_number, $self->settings );
    return join ' ', $ENV{MASTERHA_TEST_BIN} ? "MASTERHA_TEST_BIN=$ENV{MASTERHA_TEST_BIN}" : (), 'xt/faults',
        '--only=' . $self->combination->{name}, '--seed=' . $self->seed, "--first=$first",
        '--rounds=' . ( $number - $first + 1 ), '--patience=' . $self->patience,
        map { "--set=$_=$settings->{$_}" } sort keys %$settings;
}

1;
