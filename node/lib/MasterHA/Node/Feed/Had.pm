package MasterHA::Node::Feed::Had;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# The transactions in an order's pieces that the replica already has. MySQL's set says which. A MariaDB position names
# only the last one of each domain, and their numbers need not rise: it has what comes up to that one in the stream.

use Exporter 'import';
use MasterHA::Node::Feed::Pieces qw(walk_pieces);
use MasterHA::Node::Gtid         qw(gtid_set);

our @EXPORT_OK = qw(had_in);

# Returns something that answers `has` for a GTID's parts, or undef if the replica has none of them.
# The order's `is_placed` says that the replica is known to have nothing beyond `to`; `logged` is its
# gtid_binlog_state.
sub had_in ( $order, $text ) {
    return undef                      if !length $text;
    return gtid_set( mysql => $text ) if $order->{flavor} ne 'mariadb';

    my %sought = map { $_->[0] => $_ } _parts( gtid_set( mariadb => $text )->text );
    my ( $walker, %highest, %passed ) = walk_pieces( $order, inside => ['from'], in_runs => 1 );
    while ( %sought and my $stretch = $walker->next_stretch ) {
        for my $gtid ( @{ $stretch->{gtids} } ) {
            my ( $domain, $server, $number ) = @$gtid;
            my $last = $sought{$domain} or next;
            $highest{$domain}{$server} = $number if $number > ( $highest{$domain}{$server} // -1 );
            next if $server != $last->[1] || $number > $last->[2];
            $passed{$domain} = { %{ $highest{$domain} } };
            delete $sought{$domain} if $number == $last->[2];
        }
    }

    # One that is not in the stream lies before it, unless the replica has lost its place and is ahead of it.
    # Then it has what precedes that server's earlier ones, and what its own binlog names.
    $highest{$_} = $order->{is_placed} ? {} : $passed{$_} // {} for keys %sought;
    for my $gtid ( $order->{is_placed} ? () : ( _parts( $order->{logged} // q{} ), values %sought ) ) {
        my ( $domain, $server, $number ) = @$gtid;
        $highest{$domain}{$server} = $number if $sought{$domain} && $number > ( $highest{$domain}{$server} // -1 );
    }
    return bless \%highest, __PACKAGE__;
}

sub _parts ($text) {
    return map { [ split /-/ ] } split /,/, $text;
}

sub has ( $self, $domain, $server, $number = undef ) {
    return defined $number && $number <= ( $self->{$domain}{$server} // -1 );
}

1;
