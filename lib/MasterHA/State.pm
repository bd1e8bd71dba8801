package MasterHA::State;
use MasterHA::Class;

use Cpanel::JSON::XS           ();
use Fcntl                      qw(:flock O_CREAT O_NOFOLLOW O_RDONLY O_WRONLY);
use MasterHA::Error            qw(error_text fail);
use MasterHA::Json             qw(decode_bytes);
use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Node::PrivateDir qw(keep_from_ageing private_dir read_file write_atomically);
use MasterHA::Node::Process    qw(is_running process_identity);
use MasterHA::Process::Tree    qw(stop_tree);
use Types::Standard            qw(Bool HashRef InstanceOf Maybe Str);

# WORKDIR/APP.state: what the manager remembers. The work dir may be /var/tmp, so this directory is private.

use constant { FORMAT => 1, JOURNAL_FILE => 'journal.json', LOCK_SECONDS => 5, REJOIN_STOP_SECONDS => 1 };

# Clients wait while a failover writes its journal, and JSON::PP takes milliseconds each time.
my $JSON = Cpanel::JSON::XS->new->latin1->canonical->indent->space_after;

has [qw(workdir app)] => ( is => 'ro', isa => Str, required => 1 );
has _lock             => ( is => 'rw' );

# For State::Journal: what it has learnt of each closed journal, since those never change.
has history_index => ( is => 'ro', isa => HashRef, default => sub { {} } );

# In a manager's healer, whose rejoin gives way to any command.
has gives_way => ( is => 'rw', isa => Bool, default => 0 );

# A Cluster::Mirror, with mirror_state=1.
has mirror => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Cluster::Mirror'] ] );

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
    my $text = read_file($path) // return $!{ENOENT} ? undef : fail( "Cannot read $path: $!", kind => 'io' );

    my $data = eval { decode_bytes($text) };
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

# For a file that several processes write. $change takes its data, and returns the new.
sub update ( $self, $name, $change ) {
    my $turn = $self->wait_for_turn;
    $self->save( $change->( $self->load($name) // {} ), $name );
    return close $turn;
}

# Until the handle goes.
sub wait_for_turn ($self) {
    my $path = $self->directory;
    open my $turn, '<', $path or fail( "Cannot open $path: $!", kind => 'io' );
    flock $turn, LOCK_EX;
    return $turn;
}

sub remove ( $self, @names ) {
    my $path = $self->path(@names);
    return if !lstat $path;
    require File::Path;
    File::Path::remove_tree( $path, { error => \my $errors } );
    fail( "Cannot remove $path: " . join( ', ', map { values %$_ } @$errors ), kind => 'io' ) if @$errors;
    return;
}

# What is written is kept anyway. This is for files that are older than that, or were restored from a backup.
sub renew ( $self, @names ) {
    return if !@names && !( lstat $self->path && eval { $self->directory } );
    for my $name ( $self->list(@names) ) {
        lstat $self->path( @names, $name ) or next;
        if    ( -d _ ) { $self->renew( @names, $name ) }
        elsif ( -f _ ) { keep_from_ageing( $self->path( @names, $name ) ) }
    }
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
    my $take = sub () {
        wait_until( LOCK_SECONDS, sub { flock $file, LOCK_EX | LOCK_NB } );
    };
    my $is_taken = $take->() || $self->_stop_repair && $take->();
    fail( 'Another failover, switchover or rejoin of ' . $self->app . " is running (it has locked $path)",
        kind => 'busy' )
        if !$is_taken;
    truncate $file, 0;
    $self->mirror->catch_up(@dead_ids) if $self->mirror;
    $self->_lock($file);
    return;
}

# A rejoin writes its name into the lock, so that a failover can stop it.
sub lock_for_rejoin ( $self, $server_id ) {
    $self->lock;
    syswrite $self->_lock,
        $JSON->encode(
        { server => $server_id, process => process_identity($$), gives_way => $self->gives_way ? 1 : 0 } );
    return;
}

# The one that has the lock: { server, process }, or undef.
sub running_rejoin ($self) {
    return undef if !-s $self->path('lock');
    $self->directory;
    sysopen my $file, $self->path('lock'), O_RDONLY | O_NOFOLLOW or return undef;
    sysread $file, my ($text), 4096;
    my $rejoin = eval { decode_bytes($text) };
    return $rejoin && is_running( $rejoin->{process} ) ? $rejoin : undef;
}

# A rejoin can be run again at any point; a cluster without a master cannot wait. Returns the id of its server, or undef.
sub stop_rejoin ($self) {
    my $rejoin = $self->running_rejoin or return undef;
    stop_tree( $rejoin->{process}, REJOIN_STOP_SECONDS );
    return $rejoin->{server};
}

sub _stop_repair ($self) {
    return !$self->gives_way && ( $self->running_rejoin // {} )->{gives_way} && $self->stop_rejoin;
}

# Of a failover or switchover.
sub has_open_journal ($self) {
    return !!lstat $self->path(JOURNAL_FILE);
}

# Shared, so that two who ask do not take each other for an operation.
sub is_locked ($self) {
    return !!0 if !sysopen my $file, $self->path('lock'), O_RDONLY | O_NOFOLLOW;
    return !flock $file, LOCK_SH | LOCK_NB;
}

# By this very process.
sub holds_lock ($self) {
    return !!$self->_lock;
}

sub unlock ($self) {
    truncate $self->_lock, 0 if $self->_lock;
    $self->_lock(undef);
    return;
}

1;
