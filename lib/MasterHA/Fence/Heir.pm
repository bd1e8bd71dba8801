package MasterHA::Fence::Heir;
use MasterHA::Class;

use MasterHA::Cluster;
use MasterHA::Decision::Lease qw(LIFETIME_SECONDS);
use MasterHA::Error           qw(attempt);
use MasterHA::Fence::Reopening;
use MasterHA::Node::Clock  qw(now seconds_left);
use MasterHA::Node::Detach qw(detach);
use Time::HiRes            ();

# A process that outlives its command, to look after a master that the lease may have stopped.

use constant LOOK_SECONDS => 0.5;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['label'] );

# In that process $prepare gets sessions of its own and the last promotion's id. It returns a function, which is called until
# it is true or another promotion has changed things. Returns the error if there is no such process.
sub leave ( $self, $title, $prepare ) {
    my $last_move = sub () { MasterHA::Fence::Reopening->last_promotion_id( $self->cluster->state ) };
    my $run       = sub ($move) {
        my $cluster = MasterHA::Cluster->new( config => $self->cluster->config, log => $self->log );
        my ( $is_done, $deadline ) = ( $prepare->( $cluster, $move ), now() + LIFETIME_SECONDS );
        Time::HiRes::sleep(LOOK_SECONDS)
            while seconds_left($deadline) && -d $cluster->state->workdir && $last_move->() eq $move && !$is_done->();
    };
    return attempt {
        my $move = $last_move->();
        detach( $title, [], sub ($started) { $started->(); $run->($move) } );
    };
}

1;
