package MasterHA::Decision::KnownLoss;
use MasterHA::Class;

use List::Util                   qw(all any pairmap reduce sum0);
use MasterHA::Decision::Coverage qw(furthest is_before);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Node::Position     qw(position_text);
use Types::Standard              qw(ArrayRef Bool HashRef InstanceOf Maybe Num);

# Which commits that the master is known to have had would the new master lack, and is that too much to promote it?

# The master's; its progress is what Decision::MasterProgress gives.
has record      => ( is => 'ro', isa => HashRef, required => 1 );
has max_seconds => ( is => 'ro', isa => Num,     required => 1 );

# What the new master can be given: all that these replicas have received, and these pieces of the spool.
has replicas  => ( is => 'ro',   isa => ArrayRef [ InstanceOf ['MasterHA::Decision::Replica'] ], required => 1 );
has pieces    => ( is => 'ro',   isa => ArrayRef [HashRef], default => sub { [] } );
has uses_gtid => ( is => 'ro',   isa => Bool, default => 0 );
has position  => ( is => 'lazy', isa => Maybe [HashRef] );

# Its host is up, but its binlog could not be read through. unread is what we found further on:
# { transactions, from, is_reset }.
has is_stranded => ( is => 'ro', isa => Bool, default => 0 );
has unread => ( is => 'ro', isa => Maybe [HashRef] );

has _progress => ( is => 'lazy', isa => HashRef );

# { amount, detail } of the acknowledged commits that are missing; or undef.
sub shortfall ($self) {
    return $self->_lack_of( $self->_progress->{seen} );
}

# The same for those that lie in its binlog, acknowledged or not.
sub unread_commits ($self) {
    my $unread = $self->unread or return undef;
    return {
        amount => _transactions( $unread->{transactions} ),
        detail => 'in its binlog from '
            . position_text( $unread->{from} )
            . ( $unread->{is_reset} ? ', after a reset' : ', past a part that cannot be read' )
    };
}

# Why nobody may be promoted, or undef.
sub refusal ($self) {
    my ( $aged, $lack ) = ( $self->_progress->{aged}, $self->shortfall // $self->unread_commits // return undef );
    my $loss = "a failover would lose $lack->{amount} ($lack->{detail})";
    return "$loss, and the master's host is up, so restarting the master would lose nothing" if $self->is_stranded;
    return undef if !$aged || $aged->{seconds} <= $self->max_seconds || !$self->_lack_of($aged);
    return sprintf '%s, and the master had some of that for more than max_failover_loss (%g s)', $loss,
        $self->max_seconds;
}

sub _lack_of ( $self, $look ) {
    return undef if !$look || !@{ $self->replicas };
    my ( $seen, $held ) = ( $look->{position}, $self->position );
    return {
        amount => 'all its commits since its binlog was reset',
        detail => 'up to at least ' . position_text($seen)
        }
        if ( ( $self->_progress->{break} // {} )->{kind} // q{} ) eq 'reset';

    # Only MySQL's GTID sets are exact. A MariaDB position may keep a domain that no replica ever needed.
    my $missing   = defined $look->{gtids} ? $self->_set( $look->{gtids} )->minus( $self->_gtids ) : undef;
    my $is_exact  = $self->uses_gtid && $missing && ( $self->_flavor eq 'mysql' || !$held );
    my $is_behind = $held && is_before( $held, $seen );
    return undef if $missing && $missing->is_empty || !$is_exact && !$is_behind;

    my $count = $missing && $self->_are_gtids_current ? $self->_count($missing) : 0;
    return {
        amount => $count ? _transactions($count) : _bytes( $held, $seen ),
        detail => $self->uses_gtid && $missing
        ? 'the old master had committed ' . $missing->text
        : sprintf( "the old master's binlog from %s to at least %s", map { position_text($_) } $held, $seen ),
    };
}

sub _build_position ($self) {
    return furthest( ( map { $_->channel->read } @{ $self->replicas } ), map { $_->{end} } @{ $self->pieces } );
}

# A record that no manager has kept up may be of an earlier life of this server, in which the replicas were further.
sub _build__progress ($self) {
    my ( $record, @replicas ) = ( $self->record, @{ $self->replicas } );
    my $has_gone_back = sub ($replica) {
        my ( $then, $now ) = ( $record->{history}{replicas}{ $replica->id }, $replica->channel->read );
        return $then && $then->{executed} && $now && is_before( $now, $then->{executed} );
    };
    return {} if !$record->{progress};
    return {} if $record->{is_old} && $record->{history} && all { $has_gone_back->($_) } @replicas;
    return $record->{progress};
}

sub _gtids ($self) {
    return reduce { $a->union($b) } ( map { ( $_->channel->held_gtids, $_->snapshot->gtids ) } @{ $self->replicas } ),
        map { $self->_set( $_->{gtids} ) } @{ $self->pieces };
}

# By position, MariaDB does not show the GTIDs that it has received and not yet applied.
sub _are_gtids_current ($self) {
    return $self->uses_gtid
        || any { $_->{pos} == $self->position->{pos} } ( map { $_->channel->executed // () } @{ $self->replicas } ),
        map { $_->{end} } @{ $self->pieces };
}

sub _count ( $self, $missing ) {
    return sum0 pairmap { 1 + ( $b // $a ) - $a } $missing->text =~ /:(\d+)(?:-(\d+))?(?![^:,])/ag
        if $self->_flavor eq 'mysql';
    my %held = $self->_gtids->text =~ /(\d+)-\d+-(\d+)/ag;
    return sum0 grep { $_ > 0 } pairmap { $b - ( $held{$a} // $b ) } $missing->text =~ /(\d+)-\d+-(\d+)/ag;
}

sub _transactions ($count) {
    return "at least $count transaction" . ( $count == 1 ? q{} : 's' );
}

sub _bytes ( $held, $seen ) {
    return 'commits' if !$held || !is_before( $held, $seen );
    return sprintf 'at least %d bytes of commits', $seen->{pos} - ( $held->{file} eq $seen->{file} ? $held->{pos} : 0 );
}

sub _flavor ($self) {
    return $self->replicas->[0]->flavor;
}

sub _set ( $self, $text ) {
    return gtid_set( $self->_flavor, $text );
}

1;
