package MasterHA::Decision::Writers;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(any);

our @EXPORT_OK = qw(who_takes_writes);

# Who takes writes? Whoever has read_only off, be it a replica or a retired server: clients do not ask for its role.

# Takes the servers of the cached status. Returns { count, ids }: the count is one, none, two (or more) or unknown.
sub who_takes_writes (@servers) {
    my @ids = map { $_->{id} } grep { $_->{state} eq 'alive' && $_->{is_writable} } @servers;
    return { count => 'two', ids => \@ids } if @ids > 1;

    # A master that turns us away, as with too many connections, may well be serving others.
    my $is_unsure = !@servers || any { $_->{state} =~ /\A(?:unknown|refusing)\z/ && $_->{role} eq 'master' } @servers;
    $is_unsure ||= !@ids && any { $_->{state} eq 'unknown' } @servers;
    return { count => $is_unsure ? 'unknown' : @ids ? 'one' : 'none', ids => \@ids };
}

1;
