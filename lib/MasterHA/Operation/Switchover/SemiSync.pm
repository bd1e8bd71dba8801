package MasterHA::Operation::Switchover::SemiSync;
use MasterHA::Class;

use List::Util            qw(max);
use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server::SemiSync;

# Gives the new master enough acknowledgers, and then the old one's semi-sync settings, before it takes a write.

use constant ATTACH_SECONDS => 10;

has roles => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Switchover::Members',
    required => 1,
    handles  => [qw(log journal new_master)]
);
has followers => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Followers',  required => 1 );
has demotion  => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Demotion',   required => 1 );
has block     => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock', required => 1 );

# How many of the other replicas have to attach to it first.
sub needed ($self) {
    my $semi_sync = $self->journal->get('semi_sync') or return 0;
    return max( 0, $semi_sync->{to_attach} - ( $self->demotion->can_acknowledge ? 1 : 0 ) );
}

sub carry_over ($self) {
    my $new = $self->new_master;
    $self->block->waits_for( 'replicas to attach to ' . $new->label );
    $self->followers->move_early( $self->needed );
    my $semi_sync = $self->journal->get('semi_sync') or return;

    my $source = MasterHA::Server::SemiSync->new( server => $new->server );
    wait_until( ATTACH_SECONDS, sub () { $source->status->{acknowledgers} >= $semi_sync->{wait_count} } )
        or fail( $new->label . ": fewer than $semi_sync->{wait_count} semi-sync replica(s) have attached" );
    $source->turn_on( $new->snapshot, $semi_sync->{settings} );
    return $self->log->info( $new->label . ': semi-sync is on.' );
}

1;
