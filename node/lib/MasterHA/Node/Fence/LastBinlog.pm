package MasterHA::Node::Fence::LastBinlog;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# What has become of a dead master's last binlog.

use Exporter 'import';
use Fcntl qw(SEEK_END);

use MasterHA::Node::Process qw(all_pids descriptors_of process_owner why_blind);

our @EXPORT_OK = qw(is_binlog_open was_binlog_closed);

use constant {
    MAGIC            => "\xfebin",
    STOP_EVENT       => 3,
    ENCRYPTION_EVENT => 164,
    IN_USE           => 0x1,
    HEADER_LENGTH    => 19,
    CHECKSUM_LENGTH  => 4,
};

# Whether it can still grow: 1, 0, or undef where we cannot see into every process that might hold it.
# This needs no record of the server from healthy days.
sub is_binlog_open ($path) {
    my ( $device, $inode, $owner ) = ( stat $path )[ 0, 1, 4 ];
    return undef if !defined $inode || why_blind() || ( $> != 0 && $> != $owner );

    for my $pid ( all_pids() ) {
        next if $pid == $$ || ( process_owner($pid) // next )->{effective_uid} != $owner;
        my $target_of = descriptors_of($pid) // return undef;

        # A stat of any other file could hang.
        for my $descriptor ( grep { $target_of->{$_} =~ /[.]\d+\z/ } keys %$target_of ) {
            my ( $its_device, $its_inode ) = stat "/proc/$pid/fd/$descriptor" or next;
            return 1 if $its_device == $device && $its_inode == $inode;
        }
    }
    return 0;
}

# Whether the process that once had $recorded_path open went on to close its last binlog: 1, 0, or undef if unknown.
# A restart opens a new file, and its crash recovery clears the in-use flag of the old one. Only a shutdown writes Stop.
sub was_binlog_closed ($recorded_path) {
    my $log = _last_log( $recorded_path // return undef ) // return undef;
    return 0     if $log->{is_in_use};
    return undef if $log->{is_encrypted} || !$log->{file};

    my $size = HEADER_LENGTH + CHECKSUM_LENGTH;
    sysseek $log->{file}, -$size, SEEK_END and sysread $log->{file}, my ($end), $size or return undef;
    for my $event ( $end, substr $end, CHECKSUM_LENGTH ) {
        my ( $type, $length ) = unpack 'x4 C x4 V', $event;
        return 1 if $type == STOP_EVENT && $length == length $event;
    }
    return 0;
}

# The last one before the next start-up.
sub _last_log ($recorded_path) {
    my ( $directory, $stem, $recorded ) = $recorded_path =~ m{\A(.*)/(.+)[.]([0-9]+)\z}s or return undef;
    opendir my $listing, $directory or return undef;
    my @numbers = sort { $a <=> $b } grep { $_ >= $recorded } map { /\A\Q$stem\E[.]([0-9]+)\z/ } readdir $listing;
    my $last;
    for my $number (@numbers) {
        my $log = _open_log("$directory/$stem.$number") // return undef;
        last if $log->{is_start} && $number != $recorded;
        $last = $log;
    }
    return $last;
}

sub _open_log ($path) {
    open my $file, '<:unix', $path or return undef;
    my $read = sysread( $file, my $start, 1024 ) // return undef;
    return { is_start => 1 } if $read < 100;    # just created; whoever came before it is finished
    my ( $magic, $length, $flags, $created ) = unpack 'a4 x9 V x4 v x52 V', $start;
    return undef if $magic ne MAGIC;
    return {
        file         => $file,
        is_start     => $created != 0,
        is_in_use    => $flags & IN_USE,
        is_encrypted => $read > $length + 8 && ord( substr $start, $length + 8 ) == ENCRYPTION_EVENT,
    };
}

1;
