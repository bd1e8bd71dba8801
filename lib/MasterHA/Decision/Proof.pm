package MasterHA::Decision::Proof;
use MasterHA::Class;

use List::Util               qw(all first);
use MasterHA::Node::Gtid     qw(gtid_set);
use MasterHA::Node::Position qw(compare_positions position_text);
use Types::Standard          qw(ArrayRef Bool Dict HashRef InstanceOf Maybe Str);

# Has the candidate applied every transaction that was saved, and all that another replica has executed?
# It compares what the servers report afterwards, and on purpose uses none of the code that chose what to feed.

use constant START_OF_FILE => 4;

my $Channel = InstanceOf ['MasterHA::Server::Channel'];

has candidate => ( is => 'ro', isa => $Channel, required => 1 );

# Each with its channel as it is now, and the identity of the old master as that replica knew it.
has others => (
    is       => 'ro',
    isa      => ArrayRef [ Dict [ label => Str, channel => $Channel, uuid => Maybe [Str], server_id => Maybe [Str] ] ],
    required => 1
);

# Of the spool: { source, from, end, last_commit, transactions, gtids }.
has pieces => ( is => 'ro', isa => ArrayRef [HashRef], required => 1 );
has uses_gtid => ( is => 'ro', isa => Bool, required => 1 );

# What it lacks, as phrases. None if the proof holds.
sub faults ($self) {
    return ( map { $self->_of_piece($_) } grep { $_->{transactions} } @{ $self->pieces } ),
        map { $self->_of_replica($_) } @{ $self->others };
}

sub _of_piece ( $self, $piece ) {
    my $by_gtid = $self->uses_gtid && length $piece->{gtids};
    my $lack    = $self->_lack( $piece->{last_commit}, $by_gtid ? $piece->{gtids} : undef ) // return;
    return "$lack, which was saved from $piece->{source}";
}

sub _of_replica ( $self, $other ) {
    my $gtids = $self->uses_gtid ? $self->_of_old_master($other) : undef;
    my $lack  = $self->_lack( $other->{channel}->executed, $gtids ) // return;
    return "$lack, which $other->{label} has executed";
}

sub _lack ( $self, $position, $gtids ) {
    if ( defined $gtids && $self->candidate->flavor eq 'mysql' ) {
        my $missing = gtid_set( mysql => $gtids )->minus( $self->candidate->executed_gtids );
        return $missing->is_empty ? undef : $missing->text;
    }
    return undef if defined $gtids && $self->_has_sequences($gtids);

    # A MariaDB replica that has restarted shows the start of a file, whatever it holds.
    undef $position
        if defined $gtids && $position && $position->{pos} <= START_OF_FILE && $self->_knows_servers_of($gtids);
    return undef if $position ? $self->_has_reached($position) : !defined $gtids;
    return join ' at ', $gtids // (), $position ? 'the commits up to ' . position_text($position) : ();
}

# A MariaDB sequence number orders only the commits of one server.
sub _has_sequences ( $self, $gtids ) {
    my %held = $self->candidate->status->{Gtid_Slave_Pos} =~ /(\d+-\d+)-(\d+)/ag;
    my %seen = $gtids                                     =~ /(\d+-\d+)-(\d+)/ag;
    return all { ( $held{$_} // -1 ) >= $seen{$_} } keys %seen;
}

sub _knows_servers_of ( $self, $gtids ) {
    my %held = $self->candidate->status->{Gtid_Slave_Pos} =~ /(\d+-\d+)-(\d+)/ag;
    return all { $held{$_} } $gtids =~ /(\d+-\d+)-\d+/ag;
}

# A position may be further by events that are no commit, such as a rotation. A piece that spans them shows that.
sub _has_reached ( $self, $position ) {
    my $at = $self->candidate->executed or return !!0;
    while ( compare_positions( $at, $position ) < 0 ) {
        my $empty = first {
                   compare_positions( $_->{from}, $at ) <= 0
                && compare_positions( $_->{end}, $at ) > 0
                && ( !$_->{last_commit} || compare_positions( $_->{last_commit}, $at ) <= 0 )
        } @{ $self->pieces } or return !!0;
        $at = $empty->{end};
    }
    return !!1;
}

# Of the GTIDs that a replica has executed, those that surely came from the old master.
sub _of_old_master ( $self, $other ) {
    my $channel = $other->{channel};
    if ( $channel->flavor eq 'mariadb' ) {
        my $id = $other->{server_id} // return q{};
        return join ',', grep { /-$id-/ } split /,/, $channel->status->{Gtid_Slave_Pos};
    }
    my $executed = $channel->executed_gtids;
    my $received = $executed->minus( $executed->minus( $channel->retrieved_gtids ) );
    my $uuid     = $other->{uuid} // return $received->text;
    return $received->union( $executed->only( grep { /\A\Q$uuid\E/i } $executed->origins ) )->text;
}

1;
