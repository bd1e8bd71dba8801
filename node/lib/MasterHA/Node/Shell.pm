package MasterHA::Node::Shell;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Words as a POSIX shell must get them.

use Exporter 'import';

our @EXPORT_OK = qw(shell_line shell_quoted);

sub shell_quoted (@words) {
    return join q{ }, map { q{'} . s/'/'\\''/gr . q{'} } @words;
}

# For people to read: only what needs them gets quotes.
sub shell_line (@words) {
    return join q{ }, map { m{\A[\w.,:/@%+=-]+\z}a ? $_ : shell_quoted($_) } @words;
}

1;
