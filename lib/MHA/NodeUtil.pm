package MHA::NodeUtil;
use v5.26;
use warnings;
use experimental 'signatures';

# For hooks written for MHA.

use Carp                 qw(croak);
use File::Path           qw(make_path);
use MasterHA::Hook::Call qw(escape_like_mha);
use POSIX                qw(strftime);
use Socket               qw(getaddrinfo getnameinfo NI_NUMERICHOST NIx_NOSERV SOCK_STREAM);

sub escape_for_shell ( $text, @ ) {
    return q{'} . escape_like_mha( $text // '' ) =~ s/'/'\\''/gr . q{'};
}

# Not quite the inverse of the escaping: as in MHA, a doubled backslash stays doubled.
sub unescape_for_shell ( $text, @ ) {
    return ( $text // '' ) =~
        s{\\(.)}{ my $next = $1; $next ne '\\' && escape_like_mha($next) ne $next ? $next : "\\$next" }gser;
}

sub system_rc ( $status, @ ) {
    return $status < 0 ? ( 255, 255 ) : ( $status >> 8, $status & 255 );
}

sub get_ip ( $host, @ ) {
    my ( $error, $first ) = getaddrinfo( $host, '', { socktype => SOCK_STREAM } );
    croak "Cannot resolve $host: $error" if $error;
    return ( getnameinfo( $first->{addr}, NI_NUMERICHOST, NIx_NOSERV ) )[1];
}

sub current_time (@) {
    return strftime( '%Y-%m-%d %H:%M:%S', localtime );
}

sub create_dir_if ( $directory, @ ) {
    make_path($directory);
    return;
}

sub create_file_if ( $file, @ ) {
    return if -e $file;
    open my $handle, '>>', $file or croak "Cannot create $file: $!";
    close $handle or croak "Cannot create $file: $!";
    return;
}

sub drop_file_if ( $file, @ ) {
    unlink $file or $!{ENOENT} or croak "Cannot delete $file: $!";
    return;
}

1;
