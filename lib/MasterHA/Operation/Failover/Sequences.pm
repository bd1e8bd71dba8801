package MasterHA::Operation::Failover::Sequences;
use MasterHA::Class;

use List::Util                   qw(first);
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Node::Gtid         qw(gtid_set);
use Types::Standard              qw(InstanceOf Maybe);

# MariaDB's replicas catch up by position, because sequence numbers need not rise. But a replica can hold more than
# its position shows, and then only its GTIDs tell. This is where the two are set against each other.

has survivors => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::Survivors',
    required => 1,
    weak_ref => 1,
    handles  => [qw(journal tail)],
);

# The GTIDs at the end of the tail, once a replica has shown them.
has at_end => ( is => 'rwp', isa => Maybe [ InstanceOf ['MasterHA::Node::Gtid::MariaDB'] ] );

# In GTID mode, for a replica that has all of the tail. Returns what others hold beyond it.
sub check_at_end ( $self, $survivor ) {
    my ( $survivors, $channel ) = ( $self->survivors,       $survivor->channel );
    my ( $goal,      $held )    = ( $survivors->goal_gtids, $channel->executed_gtids );
    my $owed    = $channel->in_its_domains( $self->journal->get('commit') ? $goal : $survivors->wanted_gtids );
    my @missing = grep { !$self->_is_within_tail( $_, $survivor ) } split /,/, $owed->minus($held)->text;
    $self->_set_at_end( $held->only( $goal->origins ) ) if !@missing;
    return _set(@missing);
}

# Where the others go by position, one replica may still use GTIDs. After a restart it shows the start of a file.
sub note_unplaced ($self) {
    my $survivors = $self->survivors;
    return if $survivors->uses_gtid || $survivors->flavor ne 'mariadb';
    my @holders = grep { $_->has_restarted && $_->settings->{gtid} } $survivors->everyone or return;
    my $gtids   = _set( $survivors->unplaced_gtids // (), map { $_->channel->executed_gtids->text } @holders );
    return $self->journal->note( unplaced_gtids => $gtids->text );
}

# Has it executed all that the replicas had received? A higher number from another server does not show that.
sub has_all_wanted ( $self, $survivor ) {
    my ( $wanted, $held ) = ( $self->survivors->wanted_gtids, $survivor->channel->executed_gtids );
    return !!0 if !$held->contains($wanted);
    return !grep { !$held->reaches($_) && !$survivor->has_logged( $_->text ) }
        map { $wanted->only($_) } $wanted->origins;
}

# A GTID that seems to be missing may be one with a higher number than those after it, or be left from an earlier life.
sub _is_within_tail ( $self, $gtid, $survivor ) {
    my ( $survivors, $domain, $end ) = ( $self->survivors, $gtid =~ s/-.*//r, $self->tail->end );
    my $is_unknown = $survivor->channel->executed_gtids->only($domain)->is_empty;
    for my $replica ( grep { $_->channel->held_gtids->only($domain)->text eq $gtid }
        @{ $survivors->holdings->replicas } )
    {
        my $holder = first { $_->id eq $replica->id } $survivors->everyone;
        my $read   = $replica->channel->read;
        next       if !$read               || !$end || is_before( $end, $holder->received // $read );
        return !!1 if $holder == $survivor || $is_unknown && !$holder->has_restarted || $holder->was_placed;
    }
    return $survivor->has_logged($gtid);
}

sub _set (@gtids) {
    return gtid_set( mariadb => join ',', @gtids );
}

1;
