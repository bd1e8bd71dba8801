package Test::Files;
use v5.26;
use warnings;
use experimental 'signatures';

# Scratch files, and running a command as a user's script would.

use Cwd qw(abs_path);
use Exporter 'import';
use File::Temp qw(tempdir);
use POSIX      ();

our @EXPORT_OK = qw(checkout scratch write_file read_file start_program run_program run_command);

my $CHECKOUT = abs_path( __FILE__ =~ s{[^/]*\z}{../../..}r );
my $SCRATCH  = tempdir( CLEANUP => 1 );

sub checkout ($name) { return "$CHECKOUT/$name" }
sub scratch  ($name) { return "$SCRATCH/$name" }

sub write_file ( $name, $bytes ) {
    my $path = $name =~ m{\A/} ? $name : scratch($name);
    open my $handle, '>:raw', $path or die "$path: $!";
    print {$handle} $bytes;
    close $handle or die "$path: $!";
    return $path;
}

sub read_file ($path) {
    open my $handle, '<:raw', $path or return undef;
    local $/ = undef;
    return <$handle> // '';
}

# Returns the pid, and a sub that waits and returns { exit, signal, out, err }.
sub start_program ( $input, @command ) {
    state $count = 0;
    my ( $in, $out, $err ) = map { scratch("run$count.$_") } qw(in out err);
    $count++;
    write_file( $in, $input );
    my $pid = fork // die "fork: $!";
    if ( !$pid ) {

        # A command must find its own modules, but its prerequisites may be in a local::lib.
        local $ENV{PERL5LIB} = join ':', grep { !-e "$_/MasterHA" } split /:/, $ENV{PERL5LIB} // '';
        open STDIN, '<', $in and open STDOUT, '>', $out and open STDERR, '>', $err or POSIX::_exit(126);
        alarm 60;
        exec { $command[0] } @command or POSIX::_exit(127);
    }
    return $pid, sub () {
        waitpid $pid, 0;
        return { exit => $? >> 8, signal => $? & 127, out => read_file($out), err => read_file($err) };
    };
}

sub run_program ( $input, @command ) {
    return ( start_program( $input, @command ) )[1]->();
}

sub run_command ( $name, @arguments ) {
    return run_program( '', $^X, checkout("bin/$name"), @arguments );
}

1;
