package MasterHA::Recovery::Goal;
use MasterHA::Class;

use MasterHA::Error      qw(attempt error_kind);
use MasterHA::Node::Gtid qw(gtid_set);
use MasterHA::Recovery::BringUpToDate;

# What replicas are brought up to. An operation extends this with _build_tail, and with:
#   flavor, uses_gtid    how the old master's events are found
#   goal_gtids           all that a replica must have in the end
#   is_goal_fixed        false while whatever a log holds may still join them
#   unplaced_gtids       by position: those that some replica holds beyond the position that it shows
#   check_at_end         on MariaDB: what a replica that has all of the tail still lacks
#   may_have_fed         whether an earlier run may have fed a replica; mark_fed says that this one does
#   protect_relay_logs   called before a replica's relay logs are deleted

has cluster => ( is => 'ro',   isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );
has guard   => ( is => 'ro',   isa => 'MasterHA::Cluster::Locks', required => 1 );
has tail    => ( is => 'lazy', isa => 'MasterHA::Recovery::Tail' );

sub app ($self) { return $self->cluster->config->app }

sub catch_up_of ( $self, $survivor ) {
    return MasterHA::Recovery::BringUpToDate->new( goal => $self, survivor => $survivor );
}

# A replica for which no source has the events is told so when its turn comes.
sub spool_for ( $self, @survivors ) {
    for my $position (
        map  { $_->received // $_->channel->executed // () }
        grep { $self->tail->end && $_->channel } @survivors
        )
    {
        my $error = attempt { $self->tail->route_from($position) };
        die $error if $error && error_kind($error) ne 'hole';
    }
    return;
}

# By position: what a replica at the end of the tail still lacks. A domain that it does not know at all is left from
# an earlier life.
sub held_without_position ( $self, $survivor ) {
    my $unplaced = gtid_set( mariadb => $self->unplaced_gtids // q{} );
    return $unplaced if $unplaced->is_empty;
    my $held   = $survivor->channel->executed_gtids;
    my @unseen = split /,/, $unplaced->only( $held->origins )->minus($held)->text;
    return gtid_set( mariadb => join ',', grep { !$survivor->has_logged($_) } @unseen );
}

1;
