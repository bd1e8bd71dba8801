use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";

use Test::Files qw(checkout read_file);
use Test::More;

for my $page ( checkout('README.md'), glob '"' . checkout('docs') . '/*.md"' ) {
    my @dead = grep { !/\Ahttps?:/ && !leads_somewhere( $page, $_ ) } prose_of($page) =~ /\]\(([^)\s]+)\)/g;
    is "@dead", q{}, 'no dead link in ' . $page =~ s{.*/}{}r;
}
done_testing;

sub prose_of ($page) {
    return read_file($page) =~ s/^```.*?^```//gmsr;
}

sub leads_somewhere ( $page, $link ) {
    my ( $file, $anchor ) = split /#/, $link;
    my $target = length $file ? $page =~ s{[^/]*\z}{$file}r : $page;
    return -e $target if !-e $target || !defined $anchor;
    return scalar grep { $anchor eq lc s/[^\w -]//gr =~ tr/ /-/r } prose_of($target) =~ /^#+ (.+)/mg;
}
