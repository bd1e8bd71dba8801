package Test::Lint;
use v5.26;
use warnings;
use experimental 'signatures';

# The static checks of one file, named relative to the checkout, which is the working directory.

use Digest::SHA         qw(sha1_hex);
use IPC::Open3          qw(open3);
use Perl::Critic        ();
use Perl::Tidy          ();
use Pod::Checker        ();
use Test::Cluster::Util qw(cache_dir slurp spew);

sub old_perl () {
    my $perl = cache_dir() . '/perl-5.26.2/bin/perl';
    return -x $perl ? $perl : undef;
}

sub complaints ($file) {
    return _style($file) if $file !~ m{\A(?:lib|bin|node/lib|node/bin|samples)/};
    return _style($file), _compile($file), _compile_on_old_perl($file), _pod($file);
}

# These two are slow and depend on no other file, so a pass is remembered.
sub _style ($file) {
    state $rules = join "\0", Perl::Tidy->VERSION, Perl::Critic->VERSION, map { slurp($_) } '.perltidyrc',
        '.perlcriticrc', __FILE__;
    my $passed = cache_dir() . '/lint/' . sha1_hex( join "\0", $rules, $file, slurp($file) );
    return () if -e $passed;
    my @complaints = ( _tidy($file), _critic($file) );
    spew( $passed, '' ) if !@complaints;
    return @complaints;
}

sub _tidy ($file) {
    my ( $tidied, $errors ) = ( '', '' );
    my $failed = Perl::Tidy::perltidy(
        argv        => '--assert-tidy --noconverge --iterations=1',
        perltidyrc  => '.perltidyrc',
        source      => \slurp($file),
        destination => \$tidied,
        stderr      => \$errors,
        errorfile   => \$errors,
    );
    return $failed ? "$file is not tidy; run: perltidy -b -bext=/ $file\n" : ();
}

sub _critic ($file) {
    state $critic = Perl::Critic->new( -profile => '.perlcriticrc', '-program-extensions' => ['.t'] );
    Perl::Critic::Violation::set_format( $critic->config->verbose );
    my @violations;
    return eval { @violations = $critic->critique($file); 1 } ? map { "$_" } @violations : "$file: $@\n";
}

sub _compile ($file) {
    return _perl( $^X, $file, '-It/lib', "-MTest::Lint::UndefinedSubs=$file" );
}

# That Perl has only core modules. An empty DBI stands in for the one other that the node may use.
sub _compile_on_old_perl ($file) {
    return () if $file !~ m{\Anode/} || !old_perl();
    delete local $ENV{PERL5LIB};
    return map { "On Perl 5.26: $_" } _perl( old_perl(), $file, '-Mv5.26; BEGIN { $INC{"DBI.pm"} = 1 }' );
}

# Any warning is a failure. The node is compiled without the manager's modules in reach.
sub _perl ( $perl, $file, @options ) {
    my @libraries = ( '-Inode/lib', $file =~ m{\Anode/} ? () : '-Ilib' );

    # A module that is part of a cycle must not be loaded a second time.
    push @options, "-Mv5.26; BEGIN { \$INC{'$1'} = 1 }" if $file =~ m{\A(?:node/)?lib/(.+\.pm)\z};
    my $pid  = open3( undef, my $output, undef, $perl, @libraries, @options, '-c', $file );
    my $said = join '', grep { !/ syntax OK$/ } <$output>;
    waitpid $pid, 0;
    return $? || length $said ? "$file does not compile cleanly:\n$said" : ();
}

sub _pod ($file) {
    my $checker = Pod::Checker->new( -warnings => 1 );
    open my $report, '>', \my $said or die "Cannot write to memory: $!\n";
    $checker->parse_from_file( $file, $report );
    return $checker->num_errors > 0 ? $said : ();
}

1;
