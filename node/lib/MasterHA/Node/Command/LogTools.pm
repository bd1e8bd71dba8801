package MasterHA::Node::Command::LogTools;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# What save_binary_logs and apply_diff_relay_logs share: options, the place of the relay logs, and output files.

use Exporter 'import';
use File::Basename qw(basename dirname);
use IO::Handle;
use MasterHA::Node::Command    qw(usage_error);
use MasterHA::Node::PrivateDir qw(make_parents replace_file write_all);

our @EXPORT_OK =
    qw(shared_options run_subcommand require_options relay_log_in_info check_writable write_file write_log);

use constant OLDEST_MANAGER => 0.54;

sub shared_options () {
    return qw(command=s manager_version=s handle_raw_binlog=i disable_log_bin=i client_bindir=s client_libdir=s
        relay_log_info=s datadir=s debug);
}

sub run_subcommand ( $options, %subcommands ) {
    my $subcommand = $subcommands{ $options->{command} // q{} }
        // usage_error( '--command must be one of: ' . join ', ', sort keys %subcommands );
    if ( defined( my $version = $options->{manager_version} ) ) {
        my ($number) = $version =~ /\A(\d+(?:[.]\d+)?)/a;
        die "the manager's version is $version, but must be ${\ OLDEST_MANAGER } or later\n"
            if ( $number // 0 ) < OLDEST_MANAGER;
    }
    $options->{handle_raw_binlog} //= 1;
    local $SIG{PIPE} = 'IGNORE';
    local @SIG{qw(HUP INT QUIT TERM)} = ( sub ( $signal, @ ) { die "stopped by SIG$signal\n" } ) x 4;
    return $subcommand->($options);
}

sub require_options ( $options, @names ) {
    my @missing = grep { !length $options->{$_} } @names;
    usage_error( 'missing ' . join ', ', map { "--$_" } @missing ) if @missing;
    return;
}

# The directory and name of the relay log that relay-log.info names. Newer servers start the file with a line count.
sub relay_log_in_info ( $options, $default_datadir ) {
    my $path = $options->{relay_log_info};
    open my $info, '<', $path or die "cannot read $path: $!\n";
    my ($log) = grep { !/\A\d+\z/a } map { ( readline($info) // q{} ) =~ s/\s+\z//ar } 1, 2;
    die "$path does not name a relay log\n" if ( $log // q{} ) !~ /[.]\d+\z/a;
    $log = ( $options->{datadir} // $default_datadir // dirname($path) ) . "/$log" if $log !~ m{\A/};
    return dirname($log), basename($log);
}

sub check_writable ($path) {
    write_file( $path, sub ($) { !!0 } );
    return;
}

# Calls $write with a sink for the bytes. If it returns true, the file gets its name; else nothing is left.
sub write_file ( $path, $write ) {
    die "$path is not a regular file\n" if -e $path && !-f _;
    make_parents($path);
    my $is_wanted = !!1;
    my $fill      = sub ( $handle, $ ) {
        $is_wanted = $write->( sub ($bytes) { write_all( $handle, $bytes ) or die "cannot write $path: $!\n" } );
        return $is_wanted && $handle->sync;
    };
    return !!1 if replace_file( $path, $fill );
    return $is_wanted ? die "cannot write $path: $!\n" : !!0;
}

# The same for a log, which in text mode goes through mysqlbinlog. $write returns its Format, or false for no file.
sub write_log ( $options, $path, $write ) {
    return write_file( $path, $write ) if $options->{handle_raw_binlog};
    require File::Temp;
    require MasterHA::Node::Command::LogText;
    return write_file(
        $path,
        sub ($sink) {
            my ( $log, $draft ) = File::Temp::tempfile("$path.log.XXXXXX");
            unlink $draft;
            my $format = $write->( sub ($bytes) { write_all( $log, $bytes ) or die "cannot write $draft: $!\n" } )
                or return !!0;
            sysseek $log, 0, 0 or die "cannot write $draft: $!\n";
            MasterHA::Node::Command::LogText::write_text( { %$options, flavor => $format->flavor }, $log, $sink );
            return !!1;
        }
    );
}

1;
