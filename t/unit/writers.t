use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use MasterHA::Decision::Writers qw(who_takes_writes);
use Test::More;

# Who takes writes. Each server is ROLE:CONDITION, and its id is its place.

for my $case (
    [ 'master:writable replica:read_only replica:dead',     one     => 0 ],
    [ 'master:writable replica:refusing replica:unknown',   one     => 0 ],
    [ 'master:dead replica:writable',                       one     => 1 ],
    [ 'master:read_only replica:read_only',                 none    => () ],
    [ 'master:dead replica:read_only',                      none    => () ],
    [ 'other:dead other:dead',                              none    => () ],
    [ 'master:writable replica:writable replica:read_only', two     => 0, 1 ],
    [ 'retired:writable master:writable other:writable',    two     => 0, 1, 2 ],
    [ 'master:refusing replica:writable replica:writable',  two     => 1, 2 ],
    [ 'master:refusing replica:read_only',                  unknown => () ],
    [ 'master:refusing replica:writable',                   unknown => 1 ],
    [ 'master:dead other:unknown',                          unknown => () ],
    [ q{},                                                  unknown => () ],
    )
{
    my ( $cluster, $count, @ids ) = @$case;
    my @servers;
    for my $word ( split ' ', $cluster ) {
        my ( $role, $condition ) = split /:/, $word;
        push @servers,
            {
            id          => scalar @servers,
            role        => $role,
            state       => $condition =~ s/writable|read_only/alive/r,
            is_writable => $condition eq 'writable'
            };
    }
    is_deeply who_takes_writes(@servers), { count => $count, ids => \@ids }, "$count: $cluster";
}

done_testing;
