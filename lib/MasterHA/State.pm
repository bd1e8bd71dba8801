package MasterHA::State;
use MasterHA::Class;

use Fcntl                      qw(:flock O_CREAT O_NOFOLLOW O_WRONLY);
use JSON::PP                   ();
use MasterHA::Error            qw(error_text fail);
use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Node::PrivateDir qw(private_dir write_atomically);
use Types::Standard            qw(Maybe Object Str);

# WORKDIR/APP.state: what the manager remembers. The work dir may be /var/tmp, so this directory is private.

use constant FORMAT => 1;

my $JSON = JSON::PP->new->latin1->canonical->indent->space_after;

has [qw(workdir app)] => ( is => 'ro', isa => Str, required => 1 );
has _lock             => ( is => 'rw' );

# An Cluster::Mirror, with mirror_state=1.
has mirror => ( is => 'rw', isa => Maybe [Object] );

sub for_config ( $class, $config ) {
    return $class->new( workdir => $config->first->manager_workdir, app => $config->app );
}

sub path ( $self, @names ) {
    return join '/', $self->workdir, $self->app . '.state', @names;
}

sub make_workdir ($self) {
    return if -d $self->workdir;
    require File::Path;
    return File::Path::make_path( $self->workdir, { error => \my $reported_by_the_first_write } );
}

# Creates the directory, or one inside it, and returns its path.
sub directory ( $self, @names ) {
    eval { private_dir( $self->path( @names[ 0 .. $_ - 1 ] ) ) for 0 .. @names; 1 }
        or fail( 'Cannot keep state: ' . error_text($@), kind => 'io' );
    return $self->path(@names);
}

sub load ( $self, @names ) {
    return undef if !lstat $self->path;
    $self->directory;    # nothing is read from a directory that another user could have filled
    my $path = $self->path(@names);
    open my $file, '<:raw', $path or return $!{ENOENT} ? undef : fail( "Cannot read $path: $!", kind => 'io' );
    my $text = do { local $/ = undef; <$file> };
    close $file or fail( "Cannot read $path: $!", kind => 'io' );

    my $data = eval { $JSON->decode($text) };
    fail( "$path is damaged. Check the servers by hand, then move that file away", kind => 'io' )
        if ref $data ne 'HASH' || ( $data->{format} // q{} ) !~ /\A\d+\z/a;
    fail( "$path has format $data->{format}, from a newer MasterHA. Use that version", kind => 'io' )
        if $data->{format} > FORMAT;
    return $data;
}

sub save ( $self, $data, @names ) {
    $self->directory( @names[ 0 .. $#names - 1 ] );
    eval { write_atomically( $self->path(@names), $JSON->encode( { %$data, format => FORMAT } ) ); 1 }
        or fail( 'Cannot keep state: ' . error_text($@) . '. Check manager_workdir and its disk', kind => 'io' );
    return;
}

sub remove ( $self, @names ) {
    my $path = $self->path(@names);
    return if !lstat $path;
    require File::Path;
    File::Path::remove_tree( $path, { error => \my $errors } );
    fail( "Cannot remove $path: " . join( ', ', map { values %$_ } @$errors ), kind => 'io' ) if @$errors;
    return;
}

sub list ( $self, @names ) {
    opendir my $directory, $self->path(@names) or return;
    my @entries = sort grep { !/\A[.]/ } readdir $directory;
    return @entries;
}

# One operation at a time from this work dir. The wait lets the children of a killed manager end.
# The mirror does not wait for the hosts of the servers in @dead_ids.
sub lock ( $self, @dead_ids ) {
    return if $self->_lock;
    my $path = $self->directory . '/lock';
    sysopen my $file, $path, O_WRONLY | O_CREAT | O_NOFOLLOW, oct 600 or fail( "Cannot open $path: $!", kind => 'io' );
    wait_until( 5, sub { flock $file, LOCK_EX | LOCK_NB } )
        or fail( 'Another failover, switchover or rejoin of ' . $self->app . " is running (it has locked $path)",
        kind => 'busy' );
    $self->mirror->catch_up(@dead_ids) if $self->mirror;
    $self->_lock($file);
    return;
}

sub is_locked ($self) {
    return !!0 if !sysopen my $file, $self->path('lock'), O_WRONLY | O_NOFOLLOW;
    return !flock $file, LOCK_EX | LOCK_NB;
}

sub unlock ($self) {
    $self->_lock(undef);
    return;
}

1;
