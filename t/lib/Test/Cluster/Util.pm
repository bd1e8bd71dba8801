package Test::Cluster::Util;
use v5.26;
use warnings;
use experimental 'signatures';

use Carp           ();
use Cwd            qw(abs_path);
use Exporter       qw(import);
use File::Basename qw(dirname);
use File::Path     qw(make_path);
use List::Util     qw(first);
use Time::HiRes    qw(clock_gettime CLOCK_MONOTONIC);

our @EXPORT_OK =
    qw(cache_dir checkout eventually find_program give_up now random_hex slurp spew times_given_up wait_for);

my $CHECKOUT = abs_path( dirname(__FILE__) . '/../../../..' );
my $given_up = 0;

sub checkout ()       { return $CHECKOUT }
sub cache_dir ()      { return ( $ENV{XDG_CACHE_HOME} || "$ENV{HOME}/.cache" ) . '/masterha' }
sub now : prototype() { return clock_gettime(CLOCK_MONOTONIC) }
sub times_given_up () { return $given_up }

# Dies, and is counted, so that the cluster shows its logs while the test unwinds.
sub give_up ($message) {
    $given_up++;
    return Carp::confess($message);
}

sub eventually ( $condition, $seconds ) {
    my $start = now();
    my $result;
    until ( $result = $condition->() ) {
        my $waited = now() - $start;
        last if $waited >= $seconds;
        Time::HiRes::sleep( $waited > 0.5 ? 0.025 : 0.002 + $waited / 20 );
    }
    _note_long_wait( now() - $start );
    return $result || undef;
}

sub _note_long_wait ($seconds) {
    return if $seconds < 1.5 || !$INC{'Test/Builder.pm'};
    my $place = first { ( $_->[1] // q{} ) =~ /[.]t\z/ } map { [ caller $_ ] } 1 .. 15;
    return $place && Test::Builder->new->note( sprintf 'waited %.1f s at %s line %d', $seconds, @$place[ 1, 2 ] );
}

sub wait_for ( $what, $condition, $seconds = 30 ) {
    return eventually( $condition, $seconds ) || give_up("Waited $seconds s in vain for $what");
}

# A file that is not there (yet, or any more) reads as empty.
sub slurp ($path) {
    open my $file, '<:raw', $path or return '';
    my $content = do { local $/ = undef; <$file> };
    close $file or return '';
    return $content // '';
}

sub spew ( $path, $content, $mode = '644' ) {
    make_path( dirname($path) );
    open my $file, '>:raw', $path or give_up("Cannot write $path: $!");
    chmod oct $mode, $file;
    print {$file} $content;
    close $file or give_up("Cannot write $path: $!");
    return $path;
}

sub find_program ($name) {
    return first { -f && -x } map { "$_/$name" } split( /:/, $ENV{PATH} ), qw(/usr/sbin /sbin /usr/libexec);
}

# Leaves rand alone, which seeded tests own.
sub random_hex ($length) {
    open my $source, '<:raw', '/dev/urandom' or give_up("Cannot open /dev/urandom: $!");
    read $source, my $bytes, ( $length + 1 ) / 2;
    close $source or give_up("Cannot read /dev/urandom: $!");
    return substr unpack( 'H*', $bytes ), 0, $length;
}

1;
