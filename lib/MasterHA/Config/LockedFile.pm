package MasterHA::Config::LockedFile;
use MasterHA::Class;

# A config file that no other editor can change for as long as this object lives.

use Cwd   qw(realpath);
use Fcntl qw(:flock O_RDWR);
use IO::Handle;
use MasterHA::Config::Document;
use MasterHA::Error            qw(fail);
use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Node::PrivateDir qw(replace_file sync_directory_of write_all);
use Types::Standard            qw(FileHandle Str);

use constant LOCK_SECONDS => 10;

has path => ( is => 'ro', isa => Str, required => 1 );

# The file behind any symlink, so that the link survives.
has real_path => ( is => 'lazy', isa => Str, builder => sub ($self) { realpath( $self->path ) // $self->path } );

has document => ( is => 'lazy', isa => 'MasterHA::Config::Document' );
has _handle  => ( is => 'lazy', isa => FileHandle );

sub _build_document ($self) {
    return MasterHA::Config::Document->from_handle( $self->_handle, $self->path );
}

sub _build__handle ($self) {
    my $path = $self->path;
    return wait_until( LOCK_SECONDS, sub { $self->_try_lock } )
        // fail( "Another program has kept $path locked for " . LOCK_SECONDS . ' s. Try again when it has finished.' );
}

sub _try_lock ($self) {
    my $path = $self->path;
    sysopen my $handle, $self->real_path, O_RDWR or fail("Cannot edit $path: $!. Check its name and permissions.");
    -f $handle or fail("Cannot edit $path: it is not a plain file.");
    if ( !flock $handle, LOCK_EX | LOCK_NB ) {
        return undef if $!{EWOULDBLOCK};
        fail("Cannot lock $path: $!.");
    }

    # The editor before us has replaced the file if the name now leads elsewhere.
    return ( stat $handle )[1] == ( ( stat $self->real_path )[1] // -1 ) ? $handle : undef;
}

sub replace ( $self, $text ) {
    my $bytes = $self->document->encode($text);
    my $error = $self->_swap_in( $self->real_path, $bytes ) or return;

    # A file mounted into a container, or one whose directory or owner is not ours, can only be written over.
    local $! = $error;
    return if ( $!{EBUSY} || $!{EACCES} || $!{EPERM} || $!{EROFS} ) && $self->_write_over($bytes);
    fail( 'Cannot write ' . $self->path . ": $!. It is unchanged." );
}

# Writes another file with this one's owner and mode.
sub write_companion ( $self, $path, $bytes ) {
    my $error = $self->_swap_in( $path, $bytes ) or return;
    fail( "Cannot write $path: $error. " . $self->path . ' is unchanged.' );
}

# Returns the system's error, or nothing.
sub _swap_in ( $self, $path, $bytes ) {
    my ( $mode, $uid, $gid ) = ( stat $self->_handle )[ 2, 4, 5 ];
    my $fill = sub ( $new, $ ) {
        chown( $uid, $gid, $new ) && chmod( $mode & oct 7777, $new ) && write_all( $new, $bytes ) && $new->sync;
    };
    replace_file( $path, $fill ) or return $!;
    sync_directory_of($path);
    return;
}

# The file grows first, so that a full disk shows before anything is overwritten.
sub _write_over ( $self, $bytes ) {
    my $handle = $self->_handle;
    my $size   = sysseek $handle, 0, 2;
    if ( length $bytes > $size && !write_all( $handle, substr $bytes, $size ) ) {
        truncate $handle, $size;
        return 0;
    }
    return
        sysseek( $handle, 0, 0 ) && write_all( $handle, $bytes ) && truncate( $handle, length $bytes ) && $handle->sync;
}

1;
