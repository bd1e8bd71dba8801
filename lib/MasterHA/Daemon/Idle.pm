package MasterHA::Daemon::Idle;
use MasterHA::Class;

use List::Util      qw(first min);
use MasterHA::Error qw(or_undef);
use MasterHA::State::Journal;
use MasterHA::State::MasterRecord ();
use Types::Standard               qw(CodeRef);

# What the manager does while it may not monitor: it holds no lock and changes nothing, but goes on surveying,
# so that the view stays true and load balancers keep their master.

# A switchover is short, and clients wait for the view.
use constant HELD_SECONDS => 0.1;

has cluster      => ( is => 'ro', isa => 'MasterHA::Cluster',             required => 1, handles => ['log'] );
has board        => ( is => 'ro', isa => 'MasterHA::Report::Board',       required => 1 );
has requests     => ( is => 'ro', isa => 'MasterHA::Daemon::Requests',    required => 1 );
has retired_list => ( is => 'ro', isa => 'MasterHA::Daemon::RetiredList', required => 1 );

# Called before each survey.
has on_turn => ( is => 'ro', isa => CodeRef, required => 1 );

# $objection takes a topology, and returns [ status, why not to monitor ] or undef.
sub run ( $self, $objection ) {
    my ( $cluster, $requests, $said ) = ( $self->cluster, $self->requests, q{} );
    while (1) {
        $self->on_turn->();
        $requests->grant_holds;
        my $topology = $cluster->survey;
        $self->show($topology);
        my ( $status, $why ) = @{ $objection->($topology) // last };
        if ( $why ne $said ) {
            $self->board->set( $status, $said = $why );
            $requests->hold ? $self->log->info($why) : $self->log->warning("Not monitoring. $why");
        }
        my $interval = $cluster->config->first->ping_interval;
        $requests->wait( $requests->hold ? min( HELD_SECONDS, $interval ) : $interval );
    }
    return;
}

sub show ( $self, $topology ) {
    my $master = $self->master_in($topology);
    $self->board->show_servers( $master && $master->config, $topology );
    return $master && $master->is_alive && $self->board->touch;
}

# The replicas' master; or, where they say nothing or are being moved, the one that we know to have been promoted.
sub master_in ( $self, $topology ) {
    my $state   = $self->cluster->state;
    my $journal = or_undef { MasterHA::State::Journal->find($state) };
    my $commit  = $journal && $journal->get('commit');
    my $chosen  = $commit  && $topology->snapshot( $commit->{new_master}{id} // q{} );
    return $chosen if $chosen && $chosen->is_alive && $chosen->is_writable;
    return $topology->master if $topology->master;

    my $record = or_undef { $state->load( MasterHA::State::MasterRecord->FILE ) };
    my $shown  = $self->board->master;
    my $known  = first { defined } map { $topology->snapshot( $_ // q{} ) } $shown && $shown->id,
        $record && $record->{id}, $self->retired_list->promoted;
    return undef if !$known || grep { $_->id ne $known->id && $_->is_writable } $topology->alive;
    return $known;
}

1;
