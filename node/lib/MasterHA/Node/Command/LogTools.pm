package MasterHA::Node::Command::LogTools;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# What save_binary_logs and apply_diff_relay_logs share: options, the place of the relay logs, and output files.

use Exporter 'import';
use Fcntl          qw(O_CREAT O_EXCL O_RDWR S_IRUSR S_IWUSR);
use File::Basename qw(basename dirname);
use IO::Handle;
use MasterHA::Node::Command qw(usage_error);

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
    my ( undef, $draft ) = _draft($path);
    unlink $draft or die "cannot remove $draft: $!\n";
    return;
}

# Calls $write with a sink for the bytes. If it returns true, the file gets its name; else nothing is left.
sub write_file ( $path, $write ) {
    my ( $handle, $draft ) = _draft($path);
    local $SIG{XFSZ} = 'IGNORE';
    my $sink    = sub ($bytes) { print {$handle} $bytes or die "cannot write $path: $!\n" };
    my $is_kept = eval {
        $write->($sink)
            && ( $handle->flush && $handle->sync && rename( $draft, $path ) || die "cannot write $path: $!\n" );
    };
    return !!1 if $is_kept;
    my $error = $@;
    unlink $draft;
    die $error if $error;
    return !!0;
}

# The same for a log, which in text mode goes through mysqlbinlog. $write returns its Format, or false for no file.
sub write_log ( $options, $path, $write ) {
    return write_file( $path, $write ) if $options->{handle_raw_binlog};
    require MasterHA::Node::Command::LogText;
    return write_file(
        $path,
        sub ($sink) {
            my ( $log, $draft ) = _draft("$path.log");
            unlink $draft;
            my $format = $write->( sub ($bytes) { print {$log} $bytes or die "cannot write $draft: $!\n" } )
                or return !!0;
            $log->flush and sysseek $log, 0, 0 or die "cannot write $draft: $!\n";
            MasterHA::Node::Command::LogText::write_text( { %$options, flavor => $format->flavor }, $log, $sink );
            return !!1;
        }
    );
}

# Logs hold users' data and the directory may be shared, so a draft is private and never follows a link.
sub _draft ($path) {
    die "$path is not a regular file\n" if -e $path && !-f _;
    my ( $dir, $draft ) = ( dirname($path), "$path.$$.tmp" );
    if ( !-d $dir ) {
        require File::Path;
        File::Path::make_path( $dir, { error => \my $errors } );
        die "cannot create the directory $dir: ", values %{ $errors->[0] }, "\n" if @$errors;
    }
    sysopen my $handle, $draft, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR or die "cannot write $path: $!\n";
    return $handle, $draft;
}

1;
