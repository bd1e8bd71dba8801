package Packaging::Checks;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Test::More;

our @EXPORT_OK = qw(succeeds says commands_run);

## no critic (ProhibitPackageVars)

# A test that a script exits 0 in a root. Returns what it printed.
sub succeeds ( $root, $name, $script, %how ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $result = $root->run( $script, %how );
    ok( !$result->{status}, $name ) or diag "$script\n$result->{output}";
    return $result->{output};
}

# A test that a script exits 0, and prints just this text or something that matches this pattern.
sub says ( $root, $name, $script, $expected, %how ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $result = $root->run( $script, %how );
    return fail($name) || diag "$script\n$result->{output}" if $result->{status};
    return ref $expected ? like( $result->{output}, $expected, $name ) : is( $result->{output}, $expected, $name );
}

# Each command, found on the PATH after $setup, is this version of ours.
sub commands_run ( $root, $name, $setup, $version, @commands ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $script = "$setup\ncd /\nfor command in @commands; do \$command --help >/dev/null; \$command --version; done";
    return says( $root, $name, $script, join( q{}, map { "$_ version $version.\n" } @commands ), as_user => 1 );
}

1;
