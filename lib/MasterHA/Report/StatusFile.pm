package MasterHA::Report::StatusFile;
use MasterHA::Class;
use re '/a';

# WORKDIR/APP.master_status.health: "PID<tab>CODE:NAME<tab>master:HOST". Its writer keeps it open and locked.
# The work dir may be /var/tmp, so the name is only ever renamed onto, or opened without following a link.

use Carp                       ();
use Fcntl                      qw(:flock O_NOFOLLOW O_NONBLOCK O_RDONLY);
use MasterHA::Error            qw(fail);
use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Node::PrivateDir qw(replace_file write_all);
use MasterHA::Report::StatusFile::Process;
use Types::Standard qw(Str);

my %CODE = (
    PING_OK              => 0,
    NOT_RUNNING          => 2,
    INITIALIZING_MONITOR => 10,
    PING_FAILING         => 20,
    PING_FAILED          => 21,
    RETRYING_MONITOR     => 30,
    CONFIG_ERROR         => 31,
    TIMESTAMP_OLD        => 32,
    FAILOVER_RUNNING     => 50,
    FAILOVER_ERROR       => 51,
);

has [qw(workdir app)]                              => ( is => 'ro', isa => Str, required => 1 );
has [qw(_handle _writer _state _master _is_stale)] => ( is => 'rw' );

sub code_of ( $class, $name ) {
    return $CODE{$name} // Carp::croak("There is no status $name");
}

sub path ($self) {
    return $self->workdir . '/' . $self->app . '.master_status.health';
}

# Makes the file ours. Returns a warning if a leftover was in the way, else undef.
sub claim ( $self, $name = 'INITIALIZING_MONITOR', %details ) {
    my $path  = $self->path;
    my $turn  = $self->_wait_for_turn;
    my $found = $self->read;
    if ( $found && $found->{is_running} && $found->{pid} != $$ ) {
        fail(
            'Another manager is already running on '
                . $self->app
                . " (pid $found->{pid}, see $path). "
                . 'Stop it first, with masterha_stop.',
            kind => 'busy'
        );
    }
    my $is_leftover = lstat($path) && !( $found && $found->{is_running} );
    $self->set( $name, %details )
        or fail( "Cannot write the status file $path: $!. Check manager_workdir and its disk.",
        kind => $!{ENOSPC} || $!{EDQUOT} ? 'disk' : 'io' );
    return $is_leftover ? "$path was left behind by a manager that did not end cleanly. Replacing it." : undef;
}

# Returns false, with $! set, if the file could not be written; touch tries again. The master is remembered.
sub set ( $self, $name, %details ) {
    $self->_state( $self->code_of($name) . ":$name" );
    $self->_master( $details{master} ) if defined $details{master};
    $self->_writer($$)                 if !$self->_writer;
    return $self->_write;
}

sub touch ($self) {
    return 0 if !$self->_state;
    return utime undef, undef, $self->_handle if !$self->_is_stale && $self->_is_in_place;
    return $self->_write;
}

sub remove ($self) {
    return             if ( $self->_writer // 0 ) != $$;
    unlink $self->path if $self->_is_in_place;
    $self->$_(undef) for qw(_handle _writer _state _master);
    return;
}

# Returns { pid, code, name, master, age, process, is_running }, or undef if the file is missing or makes no sense.
sub read ($self) {
    my $path = $self->path;
    my $handle;
    if ( !sysopen $handle, $path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK ) {
        return undef if $!{ENOENT} || $!{ELOOP} || $!{ENOTDIR};
        fail( "Cannot read the status file $path: $!. Run this as the user who runs the manager.", kind => 'io' );
    }
    return undef if !-f $handle || !sysread $handle, my ($line), 1024;
    my %status;
    @status{qw(pid code name master)} = $line =~ /\A([1-9]\d{0,8})\t(\d{1,3}):(\w+)(?:\tmaster:([!-~]+))?/
        or return undef;

    my ( $inode, $uid, $modified, $changed ) = ( stat $handle )[ 1, 4, 9, 10 ];
    my $is_locked = !flock( $handle, LOCK_SH | LOCK_NB ) && $!{EWOULDBLOCK};

    # The writer unlocks a file once it has put the next one in its place.
    return $self->read if !$is_locked && ( ( lstat $path )[1] // $inode ) != $inode;
    my $process = MasterHA::Report::StatusFile::Process->new( pid => $status{pid} );
    $status{is_running} = $process->is_writer_of( uid => $uid, changed => $changed, is_locked => $is_locked ) ? 1 : 0;
    return { %status, process => $process, age => time - $modified };
}

# Two managers that start together must not both find the place empty. Anybody can lock /var/tmp, so we do not insist.
sub _wait_for_turn ($self) {
    $self->_make_workdir;
    open my $directory, '<', $self->workdir or return undef;
    wait_until( 2, sub { flock( $directory, LOCK_EX | LOCK_NB ) || !$!{EWOULDBLOCK} } );
    return $directory;
}

sub _make_workdir ($self) {
    return if -d $self->workdir;
    require File::Path;
    File::Path::make_path( $self->workdir, { error => \my $reported_by_write } );
    return;
}

sub _is_in_place ($self) {
    my $handle = $self->_handle or return 0;
    return join( ':', ( lstat $self->path )[ 0, 1 ] ) eq join( ':', ( stat $handle )[ 0, 1 ] );
}

sub _write ($self) {
    my $line       = join "\t", $self->_writer, $self->_state, map { "master:$_" } $self->_master // ();
    my $is_written = !$self->_is_taken_over && ( $self->_replace($line) || $self->_write_over($line) );
    $self->_is_stale( !$is_written );
    return $is_written ? 1 : 0;
}

sub _is_taken_over ($self) {
    return 0 if $self->_is_in_place;
    my $found = eval { $self->read };
    return $found && $found->{is_running} && $found->{pid} != $self->_writer;
}

# Not synced: after a crash of the host the file means nothing anyway.
sub _replace ( $self, $line ) {
    $self->_make_workdir;
    my $fill = sub ( $new, $ ) { flock $new, LOCK_EX | LOCK_NB; write_all( $new, $line ) };
    return $self->_handle( replace_file( $self->path, $fill, mode => oct 644 ) // return 0 );
}

# On a full disk, the block that the file already has is still ours.
sub _write_over ( $self, $line ) {
    my $handle = $self->_handle;
    return $handle && $self->_is_in_place && sysseek( $handle, 0, 0 ) && syswrite( $handle, $line ) && truncate $handle,
        length $line;
}

1;
