use v5.26;
use warnings;
use experimental 'signatures';

# t/run --all runs every cluster case on every combination that it applies to.

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster::Combinations qw(runs_on usually);
use Test::Files                 qw(checkout read_file);
use Test::More;

sub chosen ( $environment, @patterns ) {
    delete local @ENV{qw(MASTERHA_TEST_ALL MASTERHA_TEST_ONLY)};
    local @ENV{ keys %$environment } = values %$environment;
    no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
    local *Test::Cluster::Build::is_installed = sub ($) { 1 };
    return join q{ }, map { $_->{name} } grep { runs_on( $_, @patterns ) } usually(@patterns);
}

my %ALL = ( MASTERHA_TEST_ALL => 1 );
is chosen( {},    'mariadb:gtid' ),           'mariadb:gtid', 'a case runs on its usual combination';
is chosen( \%ALL, 'mariadb:gtid' ) =~ tr/://, 10,             'with --all, on ten';
is chosen( { MASTERHA_TEST_ONLY => 'mysql-5.7' }, 'mariadb:gtid' ), 'mysql-5.7:position mysql-5.7:gtid',
    'or on those that are asked for';
is chosen( \%ALL, 'mysql-8.4:gtid', { at_most => ['mysql-8.0+:gtid'] } ),
    'mysql-8.0:gtid mysql-8.4:gtid mysql-9.6:gtid', 'at_most limits that';
is chosen( \%ALL, 'mariadb:gtid', { at_most => [qw(mariadb:gtid mysql:position)] } ),
    'mariadb:gtid mysql-5.7:position mysql-8.0:position mysql-8.4:position mysql-9.6:position', 'also by flavor';
like eval { chosen( {}, @$_ ) } // $@, qr/needs usual combinations, all within/, 'no case may drop out of a run'
    for [], [ 'mariadb', { at_most => ['gtid'] } ];

# The numbers of the lines that --all would not widen, each with its fault.
sub faults_in ($source) {
    my %patterns = (
        'combinations() ignores --all: write usually()' => qr/\bcombinations\s*[(]/,
        'a cluster takes its build from a combination' => qr/Test::Cluster->new\b(?![(]\s*(?:%|\$\w+->%))|\bbuild\s*=>/,
        'and its mode'                                 => qr/%\$combination,[^;]*\bgtid\s*=>/,
        'use runs_on or is_wide_run in place of a guard' =>
            qr/MASTERHA_TEST_(?:ALL|ONLY)|\$combination->[{]name[}]\s+(?:eq|ne)/,
        'at_most needs a comment that says why' => qr/(?:\A|\n\n)(?:(?!\n\n|\#\ ).)*\K\bat_most\b(?!.{0,60}\#\ )/s,
    );
    my @faults;
    for my $fault ( sort keys %patterns ) {
        push @faults, ( 1 + substr( $source, 0, $-[0] ) =~ tr/\n// ) . ": $fault" while $source =~ /$patterns{$fault}/g;
    }
    return @faults;
}

is scalar( () = faults_in($_) ), 1, "is noticed: $_"
    for q{for ( combinations('gtid') )}, 'Test::Cluster->new;', q{set_up( build => 'mariadb' )},
    'Test::Cluster->new( %$combination, gtid => 1 )', q{return if $combination->{name} ne 'mariadb:gtid'},
    q{usually( 'gtid', { at_most => ['gtid'] } )};

my @files = glob checkout('t/cluster/*.t');
cmp_ok scalar @files, '>', 50, 'there are cluster tests';
for my $file (@files) {
    my $source = read_file($file);
    is join( "\n", faults_in($source) ), q{}, $file =~ s{.*/}{}r . ' widens';
}

done_testing;
