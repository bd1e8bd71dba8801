package MasterHA::Node::Fence::File;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Fcntl qw(LOCK_EX LOCK_NB O_DIRECTORY O_WRONLY);
use IO::Handle;
use POSIX        ();
use Scalar::Util qw(weaken);
use Time::HiRes  qw(clock_gettime);

use MasterHA::Node::Clock            qw(wait_until);
use MasterHA::Node::Fence::Persisted qw(can_persist is_ours persist persisted_entries);
use MasterHA::Node::Fence::Start;
use MasterHA::Node::Fence::Text qw(note_text parse_text settings_text);
use MasterHA::Node::PrivateDir  qw(write_atomically);
use MasterHA::Node::Process     qw(boot_id);

use constant {
    CLOCK_BOOTTIME   => 7,
    TICKS_PER_SECOND => 100,                       # the unit of a process's start time
    O_TMPFILE        => 0x40_0000 | O_DIRECTORY,
    MODE             => oct 644,
    MAX_SIZE         => 65_536,
    LOCK_SECONDS     => 2,
};

# The file that makes a server start read-only, with the persisted variables that must agree with it. Takes what
# Fence::Text does, and { datadir, may_make_directory, is_unread }. An unread file only speaks for persisted variables.
sub new ( $class, $path, %server ) {
    die "fence_option_file must be an absolute path, not '" . ( $path // '' ) . "'\n"
        if ( $path // '' ) !~ m{\A/.*[^/]\z}s;
    return bless { %server, path => $path }, $class;
}

sub path      ($self) { return $self->{path} }
sub is_unread ($self) { return $self->{is_unread} }
sub directory ($self) { return $self->{path} =~ s{[^/]*\z}{}r }

sub is_present ($self) { return $self->_parsed ? 1 : 0 }
sub role       ($self) { return ( $self->_parsed // {} )->{role} }
sub persists   ($self) { return $self->_note->{replaced} ? 1 : 0 }
sub facts      ($self) { return $self->_note->{facts} }

# For a reading of the options that takes the file to be there, or to be absent.
sub as_written ($self) {
    my $persisted = eval { $self->_to_persist('fenced') } // {};
    return { path => $self->{path}, text => settings_text( fenced => $self ), persisted => $persisted };
}

sub as_absent ($self) {
    return { path => $self->{path}, text => '', persisted => _values_of( eval { $self->_to_put_back } // {} ) };
}

# Why the file could not be written, or undef. Leaves nothing behind.
sub obstacle ($self) {
    if ( my $why = $self->_why_foreign ) { return $why }
    my $directory = $self->directory;
    $directory =~ s{[^/]+/\z}{}                    if $self->{may_make_directory} && !-e $directory;
    return "uid $> cannot write in $directory: $!" if !POSIX::access( $directory, POSIX::W_OK );
    my $trial;
    return undef if sysopen( $trial, $directory, O_TMPFILE | O_WRONLY, 0 ) && syswrite( $trial, '#' x 512 );
    return $!{ENOSPC} || $!{EDQUOT} ? "cannot write in $directory: $!" : undef;
}

# Returns the tick since which the file has been in place: a process that started later has read it.
# That can be known only after the rename, so it is added as a comment.
# It matters only until the next boot, so it needs no sync.
sub put_in_place ( $self, $role = 'fenced', $facts = undef ) {
    if ( my $why = $self->_why_foreign ) { die "$why\n" }
    chmod oct 755, $self->directory if $self->{may_make_directory} && mkdir $self->directory;
    my $lock = $self->hold;
    my ( $old, $settings, $changes ) = ( $self->_parsed, settings_text( $role, $self ), $self->_to_persist($role) );
    if ( $old && $old->{boot} && $old->{settings} eq $settings && !$facts && !%$changes && $self->_has_mode ) {
        return $old->{boot} eq boot_id() ? $old->{tick} : -1;
    }

    my $note = { datadir => $self->{datadir}, facts => $facts // $self->facts, $self->_replaced_by($changes) };
    delete $note->{facts} if $role eq 'replica';
    write_atomically( $self->{path}, $settings . note_text($note), MODE );
    persist( $self->{datadir}, $self->{build}{version} // 0, %$changes ) if %$changes;
    my $tick = current_tick();
    open my $file, '>>:unix', $self->{path} or return $tick;
    syswrite $file, '# In place since boot ' . boot_id() . ", tick $tick.\n";
    return $tick;
}

# Returns undef if it was not there. Else the values, or undef, that persisted variables have been set back to.
sub remove ($self) {
    my $lock = $self->hold;
    return undef if !$self->is_present;
    my $entries = $self->_to_put_back;
    persist( $self->_datadir, 0, %$entries ) if %$entries;
    my $replaced = $self->_note->{replaced} // {};
    unlink $self->{path} or die "cannot remove $self->{path}: $!\n";

    # Otherwise a crash could bring the file back, and a new master would start read-only.
    if ( open my $directory, '<', $self->directory ) { $directory->sync }
    return _values_of($replaced);
}

# Keeps our other processes off the file while the result lives. Anyone may lock a directory, so the wait is bounded.
sub hold ($self) {
    return $self->{lock} if $self->{lock};
    open my $lock, '<', $self->directory or return undef;
    wait_until( LOCK_SECONDS, sub () { flock $lock, LOCK_EX | LOCK_NB } );
    weaken( $self->{lock} = $lock );
    return $lock;
}

sub current_tick () {
    return int( clock_gettime(CLOCK_BOOTTIME) * TICKS_PER_SECOND );
}

# Where instances share a directory, a file of ours may be a neighbour's.
sub is_another_servers ($self) {
    my $owner = $self->_noted_datadir;
    return defined $owner && defined $self->{datadir} && $owner ne $self->{datadir} && -d $owner;
}

# An empty file is a place kept for ours, as an !include needs.
sub _why_foreign ($self) {
    return undef                                                  if !lstat $self->{path};
    return "$self->{path} exists and was not written by MasterHA" if !-f _ || -s _ && !$self->is_present;
    return $self->is_another_servers ? "$self->{path} is that of the server in " . $self->_noted_datadir : undef;
}

# With read_only persisted as OFF, a server is writable even while it shows super_read_only as ON.
sub _to_persist ( $self, $role ) {
    my $datadir = $self->{datadir};
    return {} if !defined $datadir || !can_persist($datadir);
    my $entries = persisted_entries($datadir);
    my %wanted  = ( read_only => 1, super_read_only => 1, $role eq 'replica' ? () : ( event_scheduler => 0 ) );
    my @wrong   = grep {
        $entries->{$_}
            ? MasterHA::Node::Fence::Start::is_on( $entries->{$_}{Value} ) != $wanted{$_}
            : $self->{is_unread}
            && $wanted{$_}
    } keys %wanted;
    return { map { $_ => $wanted{$_} ? 'ON' : 'OFF' } @wrong };
}

sub _replaced_by ( $self, $changes ) {
    my %replaced = ( $self->_note->{replaced} // {} )->%*;
    my $entries  = %$changes ? persisted_entries( $self->{datadir} ) : {};
    $replaced{$_} = $entries->{$_} for keys %$changes;
    return %replaced ? ( replaced => \%replaced ) : ();
}

# What someone has persisted since is theirs, and stays.
sub _to_put_back ($self) {
    my $replaced = $self->_note->{replaced} // return {};
    my $entries  = persisted_entries( $self->_datadir );
    return { %$replaced{ grep { !$entries->{$_} || is_ours( $entries->{$_} ) } keys %$replaced } };
}

sub _values_of ($entries) {
    return { map { $_ => $entries->{$_} && $entries->{$_}{Value} } keys %$entries };
}

sub _datadir  ($self) { return $self->_noted_datadir            // $self->{datadir} }
sub _note     ($self) { return ( $self->_parsed // {} )->{note} // {} }
sub _has_mode ($self) { return ( ( stat $self->{path} )[2] & oct 777 ) == MODE }

sub _noted_datadir ($self) {
    return $self->_note->{datadir};
}

sub _parsed ($self) {
    return undef if !lstat( $self->{path} ) || !-f _;
    open my $file, '<:unix', $self->{path} or die "cannot read $self->{path}: $!\n";
    defined sysread $file, my ($content), MAX_SIZE or die "cannot read $self->{path}: $!\n";
    return parse_text($content);
}

1;
