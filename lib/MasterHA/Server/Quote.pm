package MasterHA::Server::Quote;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(quote_text quote_name);

my %ESCAPED = ( "\0" => '\0', "\n" => '\n', "\r" => '\r', "\x1a" => '\Z', q{\\} => q{\\\\}, q{'} => q{''} );

# Right for our sessions, which use utf8mb4 and an empty sql_mode. Replication statements take no placeholders.
sub quote_text ($text) {
    return q{'} . $text =~ s/([\0\n\r\x1a\\'])/$ESCAPED{$1}/gr . q{'};
}

sub quote_name ($name) {
    return q{`} . $name =~ s/`/``/gr . q{`};
}

1;
