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
# The order's `is_placed` says that the replica is known to have nothing beyond `to`.
sub had_in ( $order, $text ) {
    return undef                      if !length $text;
    return gtid_set( mysql => $text ) if $order->{flavor} ne 'mariadb';

    my %sought = map { /\A(\d+)-/a => $_ } split /,/, gtid_set( mariadb => $text )->text;
    my ( $walker, %highest ) = walk_pieces( $order, inside => ['from'], in_runs => 1 );
    while ( %sought and my $stretch = $walker->next_stretch ) {
        for my $gtid ( @{ $stretch->{gtids} } ) {
            my ( $domain, $server, $number ) = @$gtid;
            next                                 if !$sought{$domain};
            $highest{$domain}{$server} = $number if $number > ( $highest{$domain}{$server} // -1 );
            delete $sought{$domain}              if $sought{$domain} eq "$domain-$server-$number";
        }
    }

    # One that is not in the stream lies before it, unless the replica has lost its place and is ahead of it.
    for my $gtid ( values %sought ) {
        my ( $domain, $server, $number ) = split /-/, $gtid;
        $highest{$domain} = $order->{is_placed} ? {} : { $server => $number };
    }
    return bless \%highest, __PACKAGE__;
}

sub has ( $self, $domain, $server, $number ) {
    return $number <= ( $self->{$domain}{$server} // -1 );
}

1;
