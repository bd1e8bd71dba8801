package Test::Faults;
use v5.26;
use Moo;
use experimental 'signatures';

# Round after round of faults on one cluster. The seed also chooses the cluster's settings.

use Test::Cluster          ();
use Test::Cluster::Sandbox qw(needs_root);
use Test::Cluster::Util    qw(now);
use Test::Faults::Plan;
use Test::Faults::Round;
use Test::More;

has [qw(combination seed rounds)] => ( is => 'ro', required => 1 );
has first_round                   => ( is => 'ro', default  => 1 );
has counts                        => ( is => 'ro', default  => sub { {} } );

# Each round is one test. The first that fails ends the run, because the cluster is then in no known state.
sub run ($self) {
    needs_root('cutting the network');
    my %settings = $self->_settings;
    my $cluster  = Test::Cluster->new( $self->combination->%*, %settings, options => { read_only => undef } );
    note 'seed ', $self->seed, map { ", $_=$settings{$_}" } sort keys %settings;
    $cluster->write_config( fence => 1 );

    my $master = $cluster->server('db1');
    for my $number ( $self->first_round .. $self->first_round + $self->rounds - 1 ) {
        my $plan  = Test::Faults::Plan->new( seed => $self->seed, number => $number );
        my $round = Test::Faults::Round->new(
            cluster      => $cluster,
            plan         => $plan,
            master       => $master,
            is_semi_sync => $settings{semi_sync},
            count        => sub ( $what, $amount = 1 ) { $self->counts->{$what} += $amount },
        );
        my $began    = now();
        my @problems = eval { $round->run } ? $round->problems->@* : $@;
        $self->counts->{rounds}++;
        ok !@problems, sprintf 'round %d: %s (%.1f s)', $number, $plan->text, now() - $began;
        return diag join "\n", @problems, $self->_replay($number) if @problems;
        $master = $round->master;
    }
    return;
}

# Eight seeds in a row have every mix.
sub _settings ($self) {
    my $seed = $self->seed;
    return semi_sync => $seed % 2, parallel_workers => $seed & 2 ? 4 : 0, log_slave_updates => $seed & 4 ? 0 : 1;
}

sub _replay ( $self, $number ) {
    return sprintf 'Replay: xt/faults --only=%s --seed=%d --rounds=%d (or --first=%3$d --rounds=1)',
        $self->combination->{name}, $self->seed, $number;
}

1;
