package MasterHA::Node::Fence::Writer;
use v5.26;
use warnings;
use experimental 'signatures';

use MasterHA::Node::Fence::Check qw(why_blind);
use MasterHA::Node::Log::Requests;

# Can the newest binlog still grow? This needs no record of the server from healthy days.
# Returns what check_logs does, and is_open: 1, 0, or undef where we cannot see every process that might hold it.
sub last_binlog ( $arguments, $channel ) {
    my $logs = MasterHA::Node::Log::Requests::check_logs( $arguments, $channel );
    return { %$logs, is_open => _is_open("$logs->{dir}/$logs->{newest}") };
}

sub _is_open ($path) {
    my ( $device, $inode, $owner ) = ( stat $path )[ 0, 1, 4 ];
    return undef if !defined $inode || why_blind() || ( $> != 0 && $> != $owner );

    # The process directory of a server that has dropped its privileges belongs to root, so ask its status.
    opendir my $processes, '/proc' or return undef;
    for my $pid ( grep { /\A\d+\z/ && _uid_of($_) == $owner } readdir $processes ) {
        opendir my $descriptors, "/proc/$pid/fd" or $!{ENOENT} ? next : return undef;
        for my $descriptor ( grep { /\A\d+\z/ } readdir $descriptors ) {
            next if ( readlink("/proc/$pid/fd/$descriptor") // q{} ) !~ /[.]\d+\z/;    # a stat could hang on any other
            my ( $its_device, $its_inode ) = stat "/proc/$pid/fd/$descriptor" or next;
            return 1 if $its_device == $device && $its_inode == $inode && $pid != $$;
        }
    }
    return 0;
}

sub _uid_of ($pid) {
    open my $status, '<', "/proc/$pid/status" or return -1;
    my ($uid) = map { /\AUid:\s+\d+\s+(\d+)/ ? $1 : () } <$status>;
    close $status or return -1;
    return $uid // -1;
}

1;
