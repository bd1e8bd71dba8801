package MasterHA::Node::Log::Crashes;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Has a server that runs again crashed? A clean shutdown ends its binlog with a Stop event.

use List::Util                     qw(any max);
use MasterHA::Node::Log::Directory qw(binlog_files);
use MasterHA::Node::Log::Event     qw(CRC_LENGTH HEADER_LENGTH STOP_EVENT parse_header);
use MasterHA::Node::Log::File;
use MasterHA::Node::Position qw(log_number);
use MasterHA::Node::Process  qw(boot_time);

# Takes logs, and either from_file (crashes in that binlog or a later one) or since (those that it has restarted from
# after that time). Returns crashed and, for the first such crash, same_boot: its host has been up since before it.
sub find_crash ( $request, $ = undef ) {
    my ( $from, $since ) = @$request{qw(from_file since)};
    my @files = grep { !defined $from || $_->{number} >= log_number($from) } binlog_files( $request->{logs}, $from );
    die "the binlog $from is missing\n" if defined $from && ( !@files || $files[0]{name} ne $from );

    my ( $later, $crashed ) = ( _open( pop @files ) );
    while ( @files && ( !$later->format || $later->format->written >= ( $since // 0 ) ) ) {
        my $file = _open( pop @files );
        $crashed = $file if ( !$later->format || $later->format->follows_restart ) && !_ends_in_stop($file);
        $later   = $file;
    }
    return { crashed => 0 } if !$crashed;
    my $booted = boot_time() // die "/proc/stat does not say when this host started\n";
    return { crashed => 1, same_boot => $crashed->format && $crashed->format->written >= $booted ? 1 : 0 };
}

sub _open ($file) {
    return MasterHA::Node::Log::File->new( $file->{path} );
}

sub _ends_in_stop ($file) {
    return any {
        my $bytes  = $file->bytes( max( 0, $file->size - $_ ), HEADER_LENGTH );
        my $header = length $bytes == HEADER_LENGTH && parse_header($bytes);
        $header && $header->{type} == STOP_EVENT && $header->{length} == $_;
    } HEADER_LENGTH, HEADER_LENGTH + CRC_LENGTH;
}

1;
