package MasterHA::Node::Fence::File;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Fcntl qw(O_DIRECTORY O_WRONLY);
use IO::Handle;
use POSIX       ();
use Time::HiRes qw(clock_gettime);

use MasterHA::Node::PrivateDir qw(write_atomically);
use MasterHA::Node::Process    qw(boot_id);

use constant {
    CLOCK_BOOTTIME   => 7,
    TICKS_PER_SECOND => 100,                       # the unit of a process's start time
    O_TMPFILE        => 0x40_0000 | O_DIRECTORY,
    MODE             => oct 644,
    MAX_SIZE         => 4096,
    HEADER           => "# Written by MasterHA: this server was the master, and has been failed over.\n",
};

# The option file that keeps an old master read-only. With a group suffix it is for that one instance.
sub new ( $class, $path, $group_suffix = '' ) {
    die "fence_option_file must be an absolute path, not '" . ( $path // '' ) . "'\n"
        if ( $path // '' ) !~ m{\A/.*[^/]\z}s;

    # "loose-" lets a server that lacks the option start all the same.
    my $text = HEADER . <<"CNF";
# Writes here would be lost. Rejoining the server removes this file.
[mysqld$group_suffix]
read_only=1
loose-super_read_only=1
event_scheduler=OFF
loose-skip_slave_start=1
loose-skip_replica_start=1
CNF
    return bless { path => $path, text => $text }, $class;
}

sub path      ($self) { return $self->{path} }
sub directory ($self) { return $self->{path} =~ s{[^/]*\z}{}r }

# For a reading of the options that takes the file to be there, or to be absent.
sub as_written ($self) { return { $self->%{qw(path text)} } }
sub as_absent  ($self) { return { path => $self->{path}, text => '' } }

sub is_present ($self) {
    return index( $self->_content, HEADER ) == 0 ? 1 : 0;
}

# Why the file could not be written, or undef. Leaves nothing behind.
sub obstacle ($self) {
    return "$self->{path} exists and was not written by MasterHA" if $self->_is_foreign;
    my $directory = $self->directory;
    return "uid $> cannot write in $directory: $!" if !POSIX::access( $directory, POSIX::W_OK );
    my $trial;
    return undef if sysopen( $trial, $directory, O_TMPFILE | O_WRONLY, 0 ) && syswrite( $trial, $self->{text} );
    return $!{ENOSPC} || $!{EDQUOT} ? "cannot write in $directory: $!" : undef;
}

# Returns the tick since which the file has been in place: a process that started later has read it.
# That can be known only after the rename, so it is added as a comment.
# It matters only until the next boot, so it needs no sync.
sub put_in_place ($self) {
    die "$self->{path} exists and was not written by MasterHA\n" if $self->_is_foreign;
    my ( $text, $boot, $tick ) = $self->_content =~ /\A(.*\n)# In place since boot (\S+), tick ([0-9]+)[.]\n\z/s;
    if ( defined $text && $text eq $self->{text} && ( ( stat $self->{path} )[2] & oct 777 ) == MODE ) {
        return $boot eq boot_id() ? $tick : -1;
    }

    write_atomically( $self->{path}, $self->{text}, MODE );
    $tick = current_tick();
    open my $file, '>>:unix', $self->{path} or return $tick;
    syswrite $file, '# In place since boot ' . boot_id() . ", tick $tick.\n";
    return $tick;
}

sub remove ($self) {
    return 0 if !$self->is_present;
    unlink $self->{path} or die "cannot remove $self->{path}: $!\n";

    # Otherwise a crash could bring the file back, and a new master would start read-only.
    if ( open my $directory, '<', $self->directory ) { $directory->sync }
    return 1;
}

sub current_tick () {
    return int( clock_gettime(CLOCK_BOOTTIME) * TICKS_PER_SECOND );
}

# An empty file is a place kept for ours, as an !include needs.
sub _is_foreign ($self) {
    return 0 if !lstat $self->{path};
    return !-f _ || -s _ && !$self->is_present;
}

sub _content ($self) {
    return '' if !lstat( $self->{path} ) || !-f _;
    open my $file, '<:unix', $self->{path} or die "cannot read $self->{path}: $!\n";
    defined sysread $file, my ($content), MAX_SIZE or die "cannot read $self->{path}: $!\n";
    return $content;
}

1;
