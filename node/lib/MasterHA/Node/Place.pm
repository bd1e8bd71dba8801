package MasterHA::Node::Place;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Digest::MD5;
use Fcntl                      qw(LOCK_EX LOCK_NB O_RDONLY);
use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Node::PrivateDir qw(private_dir replace_file write_all write_atomically);
use MasterHA::Node::Spawn      qw(run_program);
use POSIX                      ();

use constant { DF_SECONDS => 30, LOCK_SECONDS => 20, PROGRESS_BYTES => 8 << 20 };

# A private directory for pieces and records: those that feed one replica, or a standby's copy of the state.

sub new ( $class, $place ) {
    my $workdir = $place->{workdir};
    die "the place has no work directory\n" if !length $workdir;
    $workdir = POSIX::getcwd() . "/$workdir" if $workdir !~ m{\A/};
    my $name = _checked_name( $place->{name} );
    return bless { name => $name, dir => "$workdir/masterha-$name" }, $class;
}

sub name ($self) { return $self->{name} }
sub dir  ($self) { return $self->{dir} }

sub create ($self) {
    private_dir( $self->{dir} );
    return $self;
}

# Nothing is read from a directory until it has proved to be ours.
sub exists ($self) {
    return lstat $self->{dir} ? !!$self->create : !!0;
}

# Proves that a piece could be stored, and returns the bytes that are free (undef if df cannot tell). Leaves nothing.
sub try_out ($self) {
    my @new_dirs = $self->{dir};
    push @new_dirs, $new_dirs[-1] =~ s{/+[^/]*\z}{}r || q{/} until lstat( $new_dirs[-1] ) || $new_dirs[-1] eq q{/};
    my $nearest = pop @new_dirs;

    my $probe = $self->path("piece.probe.$$");
    my $works = eval { $self->create; write_atomically( $probe, "\0" ); 1 };
    my $error = $@;
    unlink $probe if $works;
    rmdir for @new_dirs;
    die $error if !$works;
    return free_bytes($nearest);
}

sub path ( $self, $name ) {
    return "$self->{dir}/$name";
}

sub piece_path ( $self, $name ) {
    return $self->path( 'piece.' . _checked_name($name) );
}

# Stores the channel's upload, whole and with that md5 or not at all. Returns its size.
sub store_piece ( $self, $name, $wanted_md5, $channel ) {
    my $path = $self->create->piece_path($name);
    my ( $digest, $bytes ) = ( Digest::MD5->new, 0 );
    write_atomically(
        $path,
        sub () {
            if ( defined( my $chunk = $channel->read_data ) ) {
                $digest->add($chunk);
                $channel->progress if $bytes % PROGRESS_BYTES + length $chunk >= PROGRESS_BYTES;
                $bytes += length $chunk;
                return $chunk;
            }
            my $md5 = $digest->hexdigest;
            return undef if $md5 eq lc $wanted_md5;
            die "$path was damaged on its way: its $bytes bytes have the md5 $md5, not $wanted_md5\n";
        }
    );
    return $bytes;
}

sub stored_pieces ( $self, $names ) {
    die "no piece was named\n" if !@{ $names // [] };
    return
        map { -f $self->piece_path($_) ? $self->piece_path($_) : die "no piece '$_' is stored in $self->{dir}\n" }
        @$names;
}

# Held until every copy of the returned handle is closed, those of forked processes included.
sub lock ($self) {
    sysopen my $lock, $self->{dir}, O_RDONLY or die "cannot open $self->{dir}: $!\n";
    wait_until( LOCK_SECONDS, sub { flock $lock, LOCK_EX | LOCK_NB } )
        or die "cannot lock $self->{dir}: $!; another request is still at work there\n";
    return $lock;
}

# A record is a flat hash of one-line values.
sub read_record ( $self, $name ) {
    my $path = $self->path($name);
    open my $fh, '<', $path or return $!{ENOENT} ? undef : die "cannot read $path: $!\n";
    local $/ = "\n";
    return { map { /\A(\w+)=(.*)\n/ } <$fh> };
}

sub write_record ( $self, $name, $fields ) {
    return write_atomically( $self->path($name), _record_text($fields) );
}

# For what means nothing after a reboot, and so need not wait for the disk.
sub jot_record ( $self, $name, $fields ) {
    my $path = $self->path($name);
    replace_file( $path, sub ( $fh, $ ) { write_all( $fh, _record_text($fields) ) } ) or die "cannot write $path: $!\n";
    return;
}

sub names_like ( $self, $pattern ) {
    opendir my $directory, $self->{dir} or die "cannot list $self->{dir}: $!\n";
    return grep { /$pattern/ } readdir $directory;
}

sub remove ($self) {
    for my $path ( map { $self->path($_) } $self->names_like(qr/\A(?:piece|feeder|apply|SQL_LOAD_MB)\b/) ) {
        unlink $path or $!{ENOENT} or die "cannot remove $path: $!\n";
    }
    rmdir $self->{dir} or $!{ENOTEMPTY} or die "cannot remove $self->{dir}: $!\n";
    return;
}

# Core Perl has no statvfs.
sub free_bytes ($dir) {
    local $ENV{LC_ALL} = 'C';
    my $df = run_program( DF_SECONDS, [ qw(df -P -k), "$dir/." ] );
    return $df->{status} == 0 && $df->{output} =~ / (\d+) +(?:\d+%|-) / ? 1024 * $1 : undef;
}

sub _record_text ($fields) {
    return join q{}, map { "$_=" . $fields->{$_} =~ s/\n\z//r =~ tr/\n/ /r . "\n" }
        grep { defined $fields->{$_} } sort keys %$fields;
}

sub _checked_name ($name) {
    return $name if length $name && $name !~ m{[/\0]};
    die "'" . ( $name // q{} ) . "' cannot be part of a file name\n";
}

1;
