package Test::Cluster::Combinations;
use v5.26;
use warnings;
use experimental 'signatures';

# Which builds and replication modes a test runs on.

use Exporter qw(import);
use Test::Cluster::Build;

our @EXPORT_OK = qw(usually combinations every_combination other_per_flavor one_per_flavor);

sub every_combination () { return combinations(Test::Cluster::Build::NAMES) }
sub other_per_flavor ()  { return usually(qw(mariadb:gtid mysql-8.4:position)) }
sub one_per_flavor ()    { return usually(qw(mariadb:position mysql-8.4:gtid)) }

# These, unless the environment asks for others. With none, a case runs only in such a wide run.
# A last argument { at_most => [PATTERNS] } limits that run.
sub usually (@patterns) {
    my $widest = ref $patterns[-1] ? pop(@patterns)->{at_most} : [Test::Cluster::Build::NAMES];
    return combinations( $ENV{MASTERHA_TEST_ALL} || $ENV{MASTERHA_TEST_ONLY} ? @$widest : @patterns );
}

sub combinations (@patterns) {
    require Test::Builder;
    my $test   = Test::Builder->new;
    my @chosen = _matching(@patterns);
    if ( my $only = $ENV{MASTERHA_TEST_ONLY} ) {
        my %wanted = map { $_->{name} => 1 } _matching( split /,/, $only );
        @chosen = grep { $wanted{ $_->{name} } } @chosen;
        $test->skip("none of @patterns is in MASTERHA_TEST_ONLY") if !@chosen;
    }
    return grep { _is_available( $test, $_ ) } @chosen;
}

sub _is_available ( $test, $combination ) {
    return 1 if Test::Cluster::Build->named( $combination->{build} )->is_installed;
    my $reason = "$combination->{name}: $combination->{build} is not installed (see t/setup)";
    $ENV{CI} ? $test->ok( 0, $reason ) : $test->skip($reason);
    return 0;
}

# A pattern is a build, a mode, or BUILD:MODE.
sub _matching (@patterns) {
    my @all =
        map { ( { build => $_, gtid => 0, name => "$_:position" }, { build => $_, gtid => 1, name => "$_:gtid" } ) }
        Test::Cluster::Build::NAMES;
    my %chosen;
    for my $pattern (@patterns) {
        my @names = grep { /(?:\A|:)\Q$pattern\E(?::|\z)/ } map { $_->{name} } @all;
        die "'$pattern' names no combination; examples: mariadb, gtid, mysql-8.0:position\n" if !@names;
        @chosen{@names} = ();
    }
    return grep { exists $chosen{ $_->{name} } } @all;
}

1;
