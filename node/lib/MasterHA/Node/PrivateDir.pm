package MasterHA::Node::PrivateDir;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Fcntl          qw(O_CREAT O_EXCL O_RDONLY O_RDWR S_IMODE S_IRWXG S_IRWXO S_IRWXU);
use File::Basename qw(dirname);
use IO::Handle;
use Time::HiRes ();

our @EXPORT_OK =
    qw(keep_from_ageing make_parents private_dir replace_file sync_directory_of write_all write_atomically read_file);

use constant KEEP_SECONDS => 5 * 365 * 86_400;

# Work directories are often under /var/tmp, where any user can plant a name before we get there.
sub private_dir ($path) {
    $path =~ s{(?<=.)/+\z}{}s;    # with a trailing slash, lstat follows a link
    make_parents( $path, oct 755 );
    mkdir $path, S_IRWXU or $!{EEXIST} or die "cannot create the directory $path: $!\n";

    my ( $mode, $owner ) = ( lstat $path )[ 2, 4 ];
    die "cannot examine $path: $!\n"                                                  if !defined $mode;
    die "$path is a symbolic link, not a private directory; remove it\n"              if -l _;
    die "$path is not a directory; remove it\n"                                       if !-d _;
    die "$path belongs to uid $owner, not to uid $>; remove it or run as its owner\n" if $owner != $>;
    if ( $mode & ( S_IRWXG | S_IRWXO ) ) {
        my $permissions = sprintf '%04o', S_IMODE($mode);
        die "$path is open to other users (mode $permissions); check what it holds, then chmod it to 0700\n";
    }
    return $path;
}

# systemd-tmpfiles and tmpwatch delete from /var/tmp what has not been used for some weeks, and between a failover and
# a rejoin nothing of ours need be running. So the time of last access is set far ahead.
sub keep_from_ageing ($file) {
    my $changed_at = ( Time::HiRes::stat($file) )[9] // return;
    Time::HiRes::utime( time + KEEP_SECONDS, $changed_at, $file );
    return;
}

# Calls $fill with the handle and name of a new file beside $path, and if that returns true, renames the file to $path.
# Returns the handle. Otherwise nothing has changed and nothing is left, and $! says why. No link is followed.
sub replace_file ( $path, $fill, %how ) {
    my $draft = $path . ( $how{suffix} // sprintf '.%d.%x.tmp', $$, rand 2**32 );
    unlink $draft if $how{suffix};
    sysopen my $fh, $draft, O_RDWR | O_CREAT | O_EXCL, $how{mode} // oct 600 or return undef;
    local ( $@, $SIG{XFSZ} ) = ( q{}, 'IGNORE' );
    return $fh if eval { $fill->( $fh, $draft ) && rename $draft, $path };
    my $errno = 0 + $!;
    unlink $draft;
    undef $fh;
    die $@ if $@;
    $! = $errno;    ## no critic (RequireLocalizedPunctuationVars)
    return undef;
}

# For what must outlast a crash. $content is the bytes, or a function that returns them chunk by chunk and then undef.
sub write_atomically ( $path, $content, $mode = oct 600, @owner ) {
    my @whole = $content;
    my $next  = ref $content ? $content : sub () { shift @whole };
    my $fill  = sub ( $fh, $draft ) {
        while ( defined( my $chunk = $next->() ) ) { return !!0 if !write_all( $fh, $chunk ) }
        keep_from_ageing($draft);
        return ( !@owner || chown @owner, $fh ) && chmod( $mode, $fh ) && $fh->sync && close $fh;
    };
    replace_file( $path, $fill ) or die "cannot write $path: $!\n";
    sync_directory_of($path)     or die "cannot sync the directory of $path: $!\n";
    return;
}

# All its bytes, or undef with the cause in $!.
sub read_file ($path) {
    open my $file, '<:raw', $path or return undef;
    local $/ = undef;
    my $bytes = <$file>;
    return close($file) ? $bytes : undef;
}

sub write_all ( $fh, $bytes ) {
    my $done = 0;
    while ( $done < length $bytes ) {
        my $written = syswrite $fh, $bytes, length($bytes) - $done, $done;
        return !!0 if !$written && ( defined $written || !$!{EINTR} );
        $done += $written // 0;
    }
    return !!1;
}

# Some file systems cannot sync a directory, and say so with EINVAL.
sub sync_directory_of ($path) {
    my $fh;
    return sysopen( $fh, dirname($path), O_RDONLY ) && ( $fh->sync || $!{EINVAL} );
}

sub make_parents ( $path, $mode = oct 777 ) {
    my $parent = dirname($path);
    return if -d $parent;
    require File::Path;
    File::Path::make_path( $parent, { mode => $mode, error => \my $errors } );
    die "cannot create the directory $parent: ", values %{ $errors->[0] }, "\n" if @$errors;
    return;
}

1;
