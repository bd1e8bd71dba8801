package MasterHA::Hook::Result;
use MasterHA::Class;

use List::Util      qw(any);
use Types::Standard qw(Int Str);

# A hook that did not exit by itself gets the shell's code for that (124 time-out, 128 + signal), so never 0 or 10.
has exit_code => ( is => 'ro', isa => Int, required => 1 );

# Continues a sentence that starts with the hook's name.
has text => ( is => 'ro', isa => Str, required => 1 );

my %HINT = ( 126 => ' (it is not executable)', 127 => ' (command not found)' );

sub from_status ( $class, $status ) {
    my ( $code, $signal ) = ( $status >> 8, $status & 127 );
    return $class->new( exit_code => 128 + $signal, text => "was killed by signal $signal" ) if $signal;
    return $class->new( exit_code => $code,         text => "exited $code" . ( $HINT{$code} // '' ) );
}

# With no codes given, only 0 is accepted.
sub is_ok ( $self, @accepted ) {
    return ( any { $_ == $self->exit_code } @accepted ? @accepted : 0 ) ? 1 : 0;
}

1;
