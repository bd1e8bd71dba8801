package Test::Cluster::Combinations;
use v5.26;
use warnings;
use experimental 'signatures';

# Which builds and replication modes a test runs on.

use Exporter qw(import);
use Test::Cluster::Build;

our @EXPORT_OK = qw(usually runs_on is_wide_run combinations every_combination other_per_flavor one_per_flavor);

sub every_combination () { return combinations(Test::Cluster::Build::NAMES) }
sub other_per_flavor ()  { return usually(qw(mariadb:gtid mysql-8.4:position)) }
sub one_per_flavor ()    { return usually(qw(mariadb:position mysql-8.4:gtid)) }

sub is_wide_run : prototype() { return !!( $ENV{MASTERHA_TEST_ALL} || $ENV{MASTERHA_TEST_ONLY} ) }

# These, unless the environment asks for others. A last argument { at_most => [PATTERNS] } limits such a wide run.
sub usually (@patterns) { return combinations( _for_this_run(@patterns) ) }

# The same choice, for one of several cases that share a cluster.
sub runs_on ( $combination, @patterns ) {
    return scalar grep { $_->{name} eq $combination->{name} } _matching( _for_this_run(@patterns) );
}

sub _for_this_run (@usual) {
    my @widest  = ref $usual[-1] ? pop(@usual)->{at_most}->@* : Test::Cluster::Build::NAMES;
    my %applies = map { $_->{name} => 1 } _matching(@widest);
    die "A case needs usual combinations, all within its at_most (@widest)\n"
        if !@usual || grep { !$applies{ $_->{name} } } _matching(@usual);
    return is_wide_run ? @widest : @usual;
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

# A pattern is BUILDS, a mode, or BUILDS:MODE.
sub _matching (@patterns) {
    my @all =
        map { ( { build => $_, gtid => 0, name => "$_:position" }, { build => $_, gtid => 1, name => "$_:gtid" } ) }
        Test::Cluster::Build::NAMES;
    my %chosen;
    for my $pattern (@patterns) {
        my @names = map { $_->{name} } grep { _fits( $_, $pattern ) } @all;
        die "'$pattern' names no combination; examples: mariadb, mysql, gtid, mysql-8.0:position, mysql-8.4+\n"
            if !@names;
        @chosen{@names} = ();
    }
    return grep { exists $chosen{ $_->{name} } } @all;
}

sub _fits ( $combination, $pattern ) {
    my ( $build, $mode ) = split /:/, $combination->{name};
    my @this_and_older = grep { $build =~ /\Amysql/ && /\Amysql/ && $_ le $build } Test::Cluster::Build::NAMES;
    my @builds         = ( $build, $build =~ s/-.*//r, map { "$_+" } @this_and_older );
    return scalar grep { $_ eq $pattern } $mode, map { ( $_, "$_:$mode" ) } @builds;
}

1;
