package MasterHA::Node::Command::ApplyDiffRelayLogs;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Command qw(run_command usage_error);
use MasterHA::Node::Command::LogTools
    qw(check_writable relay_log_in_info require_options run_subcommand shared_options write_log);
use MasterHA::Node::Command::ApplyDiffRelayLogs::Apply qw(apply_files check_account);
use MasterHA::Node::Command::ApplyDiffRelayLogs::Send  qw(check_login send_file);
use MasterHA::Node::Log::Excerpt;
use MasterHA::Node::Log::Piece;
use MasterHA::Node::Log::Requests;
use MasterHA::Node::Position qw(log_stem position_text);

my @OPTIONS = (
    shared_options(),
    qw(workdir=s timestamp=s target_version=s relay_dir=s current_relay_log=s ssh_options:s master_server_id=i
        slave_user=s slave_pass:s slave_host=s slave_ip=s slave_port=i scp_user=s scp_host=s scp_port=i
        latest_mlf=s latest_rmlp=i target_mlf=s target_rmlp=i server_id=i diff_file_readtolatest=s apply_files=s no_apply)
);
my %DEFAULTS = (
    workdir    => '/var/tmp',
    timestamp  => 0,
    slave_user => 'root',
    slave_host => '127.0.0.1',
    slave_port => 3306,
    scp_user   => 'root',
    scp_port   => 22,
);
my %SUBCOMMANDS = (
    test              => \&_test,
    find              => \&_find,
    generate          => \&_generate,
    generate_and_send => \&_generate_and_send,
    apply             => \&apply_files,
);

sub run ( $class, @arguments ) {
    my $main = sub ($options) {
        local $0 = $0;    # overwrites the arguments, and with them the password, in ps
        run_subcommand( $options, %SUBCOMMANDS );
    };

    return run_command(
        { name => 'apply_diff_relay_logs', options => \@OPTIONS, defaults => \%DEFAULTS, main => $main }, @arguments );
}

sub _test ($options) {
    require_options( $options, 'target_version' );
    my ( $logs, $current ) = _relay_logs($options);
    my $found = MasterHA::Node::Log::Requests::check_logs( { logs => $logs, file => $current } );
    say "Relay log found at $found->{dir}, up to $found->{newest}";
    check_writable("$options->{workdir}/apply_diff_relay_logs");
    check_account($options);
    check_login($options) if length $options->{scp_host};
    return 0;
}

sub _find ($options) {
    my ( $logs, $target ) = _range($options);
    _copy( $logs, $target, $target, sub ($bytes) { } );
    say 'Target relay log FOUND! The relay logs reach back to ', position_text($target);
    return 0;
}

sub _generate ($options) {
    require_options( $options, 'diff_file_readtolatest', $options->{handle_raw_binlog} ? () : 'target_version' );
    my ( $logs, $target, $latest ) = _range($options);
    write_log( $options, $options->{diff_file_readtolatest}, sub ($sink) { _copy( $logs, $target, $latest, $sink ) } );
    say 'Saved the events from ', position_text($target), ' to ', position_text($latest),
        " in $options->{diff_file_readtolatest}";
    return 0;
}

sub _generate_and_send ($options) {
    require_options( $options, 'scp_host' );
    _generate($options);
    send_file( $options, $options->{diff_file_readtolatest} );
    return 0;
}

sub _copy ( $logs, $from, $to, $sink ) {
    my $excerpt = MasterHA::Node::Log::Excerpt->new( logs => $logs, from => $from, to => $to );
    MasterHA::Node::Log::Piece->copy( $excerpt, $sink );
    die $excerpt->problem, "\n" if $excerpt->problem;
    return $excerpt->format // die 'the relay logs hold no events from ', position_text($from), " on\n";
}

sub _range ($options) {
    require_options( $options, qw(latest_mlf latest_rmlp target_mlf target_rmlp server_id) );
    my ($logs) = _relay_logs($options);
    return { %$logs, server_id => $options->{server_id}, master_file => $options->{latest_mlf} },
        map { { file => $options->{"${_}_mlf"}, pos => $options->{"${_}_rmlp"} } } qw(target latest);
}

sub _relay_logs ($options) {
    my ( $dir, $current ) = @$options{qw(relay_dir current_relay_log)};
    if ( !length $dir || !length $current ) {
        usage_error('give --relay_dir with --current_relay_log, or --relay_log_info')
            if !length $options->{relay_log_info};
        ( $dir, $current ) = relay_log_in_info( $options, $dir );
    }
    $current =~ s{.*/}{}s;
    say {*STDERR} "Looking in $dir" if $options->{debug};
    return { kind => 'relay', dir => $dir, stem => log_stem($current) }, $current;
}

1;
