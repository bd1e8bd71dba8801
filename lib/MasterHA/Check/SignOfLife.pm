package MasterHA::Check::SignOfLife;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Check::ReplicaProbe;
use MasterHA::Check::Witness;
use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::Node::Probe::Knock;

our @EXPORT_OK = qw(sign_of_life);

use constant { KNOCK_SECONDS => 1, LONGEST_SECONDS => 2 };

# A short look at a master that someone has called dead. Returns who still hears from it, or undef.
sub sign_of_life ( $cluster, $master, $topology ) {
    # What an earlier run's feeder sends is no sign of the master's life.
    my @replicas =
        grep { !$topology->may_be_feeder( $_->channel ) } $topology->replicas_of( $topology->snapshot( $master->id ) );
    my $knock =
        MasterHA::Node::Probe::Knock->start( host => $master->ip, port => $master->port, timeout => KNOCK_SECONDS );
    my $listeners = MasterHA::Check::ReplicaProbe->new(
        cluster  => $cluster,
        replicas => \@replicas,
        pace     => KNOCK_SECONDS / 4
    );
    my @witnesses =
        map { MasterHA::Check::Witness->new( host => $cluster->host( $_->config ), replica => $_ ) } @replicas;
    my $is_heard = grep { $_->channel->is_receiving } @replicas;
    my $started  = now();
    $_->ask(KNOCK_SECONDS) for @witnesses;

    my $life;
    wait_until(
        LONGEST_SECONDS,
        sub () {
            $_->poll for @witnesses;
            my ($witness) = grep { ( $_->answer // q{} ) eq 'alive' } @witnesses;
            my $receiver = $listeners->poll;

            # What was on its way when the master died may still be arriving.
            undef $receiver if now() - $started < KNOCK_SECONDS / 2;
            $life =
                  $knock->is_ready && $knock->answer->{answer} eq 'alive' ? 'it answers on its port'
                : $witness                                                ? 'it answers ' . $witness->name
                :   $receiver && "$receiver still receives from it";
            return $life
                || $knock->is_ready
                && !grep( { $_->is_asking } @witnesses )
                && ( !$is_heard || now() - $started > KNOCK_SECONDS );
        }
    );
    $listeners->stop;
    return $life;
}

1;
