# packaging/build fills this in, and appends the list of files.
# The program is ready as it is: nothing is to be stripped, split off or scanned for libraries.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_filedigest_algorithm 8
%global _binary_payload w6.gzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global source_date_epoch_from_changelog 0

Name: @PROGRAM@
Version: @VERSION@
Release: @REVISION@
Summary: @SUMMARY@
License: Apache-2.0
AutoReqProv: no
%if "@PROGRAM@" == "joinagent"
Requires: systemd
Requires(post): systemd
Requires(preun): systemd
%endif

%description
@SUMMARY@. See @PROGRAM@(1).

%install
mkdir -p '%{buildroot}'
cp -a '%{staged}/.' '%{buildroot}'

%post
# Starts nothing: the machine may be a template, which must not join. An upgrade keeps the administrator's choice.
if [ "$1" = 1 ]; then systemctl --no-reload preset @UNITS@ || :; fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload || :; fi

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then systemctl stop @PROGRAM@.service || :; fi
    systemctl --no-reload disable @UNITS@ || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" != 0 ]; then systemctl try-restart @PROGRAM@.service || :; fi
fi
%if "@PROGRAM@" == "joinagent"
if [ "$1" = 0 ]; then rm -f /run/joinagent/status.json /var/log/qemu-ga/joinagent.json; fi
%endif

%files
%defattr(-,root,root,-)
