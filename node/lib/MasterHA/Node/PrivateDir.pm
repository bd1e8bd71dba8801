package MasterHA::Node::PrivateDir;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Fcntl qw(O_CREAT O_EXCL O_RDONLY O_WRONLY S_IMODE S_IRWXG S_IRWXO S_IRWXU S_IRUSR S_IWUSR);
use IO::Handle;
use Time::HiRes ();

our @EXPORT_OK = qw(keep_from_ageing private_dir write_atomically);

use constant KEEP_SECONDS => 5 * 365 * 86_400;

# Work directories are often under /var/tmp, where any user can plant a name before we get there.
sub private_dir ($path) {
    $path =~ s{(?<=.)/+\z}{}s;    # with a trailing slash, lstat follows a link
    _make_parents($path);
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

# $content is the bytes, or a function that returns them chunk by chunk and then undef. If it dies, nothing changes.
sub write_atomically ( $path, $content, $mode = S_IRUSR | S_IWUSR ) {
    my $draft = "$path.$$.tmp";
    unlink $draft;
    sysopen my $fh, $draft, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR or die "cannot write $path: $!\n";
    my $written = eval {
        local $SIG{XFSZ} = 'IGNORE';
        if ( ref $content ) {
            while ( defined( my $chunk = $content->() ) ) { _write_all( $fh, $chunk, $path ) }
        }
        else { _write_all( $fh, $content, $path ) }
        keep_from_ageing($draft);
        chmod $mode, $fh and $fh->sync and close $fh and rename $draft, $path or die "cannot write $path: $!\n";
    };
    if ( !$written ) {
        my $error = $@;
        unlink $draft;
        die $error;
    }
    _sync_directory( _parent($path) );
    return;
}

sub _write_all ( $fh, $bytes, $path ) {
    my $done = 0;
    while ( $done < length $bytes ) {
        $done += syswrite( $fh, $bytes, length($bytes) - $done, $done ) // die "cannot write $path: $!\n";
    }
    return;
}

# Some file systems cannot sync a directory, and say so with EINVAL.
sub _sync_directory ($directory) {
    sysopen my $fh, $directory, O_RDONLY or die "cannot open the directory $directory: $!\n";
    $fh->sync or $!{EINVAL} or die "cannot sync the directory $directory: $!\n";
    return;
}

sub _make_parents ($path) {
    my $parent = _parent($path);
    return if -d $parent || $parent eq $path;
    _make_parents($parent);
    mkdir $parent, oct 755 or $!{EEXIST} or die "cannot create the directory $parent: $!\n";
    return;
}

sub _parent ($path) {
    return q{.} if $path !~ m{/};
    return $path =~ s{/+[^/]*\z}{}r || q{/};
}

1;
